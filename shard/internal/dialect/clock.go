package dialect

import (
	"context"
	"fmt"
	"strings"
)

// Moment is one reading of a database's clock.
type Moment struct {
	// local and utc look like "2026-12-30 06:46:07.123456". unix has a fraction too.
	local, utc, unix string
}

// ClockForm is the part of a moment that a function returns.
type ClockForm int

// The forms. A TimeValue is the argument of one of SQLite's date functions.
const (
	DateAndTime ClockForm = iota
	DateOnly
	TimeOnly
	UnixTime
	TimeValue
)

// ClockReading is what one call of a function takes from the clock.
type ClockReading struct {
	Form ClockForm
	UTC  bool
	// Digits is the number of fractional digits of the seconds.
	Digits int
}

// clock is the part of a dialect that reads the time.
type clock interface {
	Now(ctx context.Context, conn Conn) (Moment, error)
	// ClockFunction looks up, by its upper-case name, a function that returns the statement's start time.
	// bare is true if it also works without parentheses.
	ClockFunction(name string) (reading ClockReading, bare, known bool)
	// ClockLiteral returns a constant with the value and the type that such a function would have at the moment.
	ClockLiteral(m Moment, reading ClockReading) string
}

// StopClock returns the MySQL statement that freezes a connection's clock at m, until [RestartClock]. The
// hint SET_VAR(timestamp) cannot be used instead: it leaves the clock frozen after its statement too.
func (m Moment) StopClock() string { return "SET timestamp = " + m.unix }

// RestartClock undoes StopClock.
const RestartClock = "SET timestamp = DEFAULT"

func (m Moment) text(reading ClockReading) string {
	whole := m.local
	if reading.UTC {
		whole = m.utc
	}
	date, rest, _ := strings.Cut(whole, " ")
	seconds, fraction, _ := strings.Cut(rest, ".")
	if reading.Digits > 0 {
		seconds += "." + (fraction + "000000")[:reading.Digits]
	}
	switch reading.Form {
	case DateOnly:
		return date
	case TimeOnly:
		return seconds
	}
	return date + " " + seconds
}

func (mysql) Now(ctx context.Context, conn Conn) (m Moment, err error) {
	const query = "SELECT CAST(NOW(6) AS CHAR), CAST(UTC_TIMESTAMP(6) AS CHAR), CONCAT(UNIX_TIMESTAMP(), DATE_FORMAT(NOW(6), '.%f'))"
	err = One(ctx, conn, query+NoLimit, &m.local, &m.utc, &m.unix)
	return m, err
}

func (mysql) ClockFunction(name string) (reading ClockReading, bare, known bool) {
	switch name {
	case "NOW", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP", "UTC_TIMESTAMP":
	case "CURDATE", "CURRENT_DATE", "UTC_DATE":
		reading.Form = DateOnly
	case "CURTIME", "CURRENT_TIME", "UTC_TIME":
		reading.Form = TimeOnly
	case "UNIX_TIMESTAMP":
		return ClockReading{Form: UnixTime}, false, true
	default:
		return reading, false, false
	}
	reading.UTC = strings.HasPrefix(name, "UTC_")
	return reading, name != "NOW" && name != "CURDATE" && name != "CURTIME", true
}

func (mysql) ClockLiteral(m Moment, reading ClockReading) string {
	if reading.Form == UnixTime {
		seconds, _, _ := strings.Cut(m.unix, ".")
		return "(" + seconds + " + 0)" // a bare number would be a position in ORDER BY
	}
	return fmt.Sprintf("(%s '%s')", [...]string{DateAndTime: "TIMESTAMP", DateOnly: "DATE", TimeOnly: "TIME"}[reading.Form], m.text(reading))
}

func (sqlite) Now(ctx context.Context, conn Conn) (m Moment, err error) {
	err = One(ctx, conn, "SELECT strftime('%Y-%m-%d %H:%M:%f', 'now')", &m.local)
	return m, err
}

func (sqlite) ClockFunction(name string) (reading ClockReading, bare, known bool) {
	switch name {
	case "CURRENT_TIMESTAMP":
	case "CURRENT_DATE":
		reading.Form = DateOnly
	case "CURRENT_TIME":
		reading.Form = TimeOnly
	case "DATE", "TIME", "DATETIME", "JULIANDAY", "UNIXEPOCH", "STRFTIME", "TIMEDIFF":
		return ClockReading{Form: TimeValue, Digits: 3}, false, true
	default:
		return reading, false, false
	}
	return reading, true, true
}

func (sqlite) ClockLiteral(m Moment, reading ClockReading) string {
	if reading.Form == TimeValue {
		return "'" + m.text(reading) + "Z'"
	}
	return "('" + m.text(reading) + "')"
}
