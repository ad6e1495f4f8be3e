package orderno

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	longestPrefix = 8
	dateLayout    = "20060102"
	// numberDigits holds any number, whatever its layout.
	numberDigits = 19
)

// Format writes numbers as text for people, and reads them back. With everything on, the number 2006924430236012544 is
//
//	SO 20260102 2006924430236012544 7    prefix, date, number, check digit; without the spaces
//
// All texts of one format have the same length, and sort as their numbers do.
// Printed numbers cannot be recalled, so a format is as permanent as a [Layout].
type Format struct {
	// Prefix has up to 8 of the capitals A to Z.
	Prefix string
	// Dated adds the day of the number's own time.
	Dated bool
	// Zone is the offset in which that day is counted, such as "+08:00". The default is UTC.
	Zone string
	// CheckDigit adds a last digit that catches any one wrong digit, and any swap of two neighbours.
	CheckDigit bool
}

// Validate reports why the format cannot write the layout's numbers.
func (f Format) Validate(l Layout) error {
	if err := l.Validate(); err != nil {
		return err
	}
	offset, ok := f.offset()
	switch {
	case len(f.Prefix) > longestPrefix || strings.ContainsFunc(f.Prefix, func(r rune) bool { return r < 'A' || r > 'Z' }):
		return fmt.Errorf("%w: the prefix is %.20q; use up to %d of the capitals A to Z", ErrInvalidFormat, f.Prefix, longestPrefix)
	case !ok:
		return fmt.Errorf(`%w: the zone is %.40q; give an offset such as "+08:00", since the rules of a named zone can change`,
			ErrInvalidFormat, f.Zone)
	case f.Zone != "" && !f.Dated:
		return fmt.Errorf("%w: it has a zone but no date; make it dated, or remove the zone", ErrInvalidFormat)
	case f.Dated && l.LastTime().Add(offset).Year() > 9999:
		return fmt.Errorf("%w: the layout's dates go past the year 9999; leave the date out", ErrInvalidFormat)
	}
	return nil
}

func (f Format) offset() (_ time.Duration, ok bool) {
	if f.Zone == "" {
		return 0, true
	}
	z := f.Zone
	if len(z) != len("+08:00") || (z[0] != '+' && z[0] != '-') || z[3] != ':' {
		return 0, false
	}
	hours, hoursErr := strconv.ParseUint(z[1:3], 10, 8)
	minutes, minutesErr := strconv.ParseUint(z[4:], 10, 8)
	offset := time.Duration(60*hours+minutes) * time.Minute
	if z[0] == '-' {
		offset = -offset
	}
	return offset, hoursErr == nil && minutesErr == nil && hours < 24 && minutes < 60
}

// Len returns the length of the format's texts.
func (f Format) Len() int {
	n := len(f.Prefix) + numberDigits
	if f.Dated {
		n += len(dateLayout)
	}
	if f.CheckDigit {
		n++
	}
	return n
}

// String describes everything that decides a number's text. Catalogs record it, so it never changes for a given format.
func (f Format) String() string {
	offset, _ := f.offset()
	return fmt.Sprintf("v1 prefix=%s dated=%t zone_minutes=%d check_digit=%t", f.Prefix, f.Dated, offset/time.Minute, f.CheckDigit)
}

// Text writes a number of the layout.
func (f Format) Text(l Layout, id ID) (string, error) {
	if err := f.Validate(l); err != nil {
		return "", err
	}
	date, err := f.date(l, id)
	if err != nil {
		return "", err
	}
	decimal := id.String()
	digits := date + strings.Repeat("0", numberDigits-len(decimal)) + decimal
	if f.CheckDigit {
		digits += string(damm(digits))
	}
	return f.Prefix + digits, nil
}

// date is empty unless the format is dated. It fails for a number that is not of the layout.
func (f Format) date(l Layout, id ID) (string, error) {
	fields := l.fields()
	if err := fields.checkNumber(id); err != nil || !f.Dated {
		return "", err
	}
	offset, _ := f.offset()
	return fields.timeAt(fields.time.read(id)).Add(offset).Format(dateLayout), nil
}

// Parse reads what [Format.Text] writes, and nothing else, so put what a person has typed into capitals first.
// Bad text is an [ErrInvalidNumber]. If it has the right prefix and length but its digits disagree, it is also an [ErrTypo].
func (f Format) Parse(l Layout, text string) (ID, error) {
	if err := f.Validate(l); err != nil {
		return 0, err
	}
	digits, prefixed := strings.CutPrefix(text, f.Prefix)
	switch {
	case !prefixed:
		return 0, fmt.Errorf("%w: %.48q does not begin with %s", ErrInvalidNumber, text, f.Prefix)
	case strings.ContainsFunc(digits, func(r rune) bool { return r < '0' || r > '9' }):
		return 0, fmt.Errorf("%w: %.48q has a character other than 0-9 among its digits; remove or correct it", ErrInvalidNumber, text)
	case len(text) != f.Len():
		return 0, fmt.Errorf("%w: %.48q has %d characters, not %d; check it for a missing or an extra digit",
			ErrInvalidNumber, text, len(text), f.Len())
	case f.CheckDigit && damm(digits) != '0':
		return 0, fmt.Errorf("%w: the check digit of %q does not fit; read the number again", ErrTypo, text)
	case f.CheckDigit:
		digits = digits[:len(digits)-1]
	}
	at := len(digits) - numberDigits
	n, overflow := strconv.ParseInt(digits[at:], 10, 64)
	date, err := f.date(l, ID(n))
	switch {
	case overflow != nil || err != nil:
		return 0, fmt.Errorf("%w: %q holds no number of this layout; read the number again", ErrTypo, text)
	case date != digits[:at]:
		return 0, fmt.Errorf("%w: the date in %q is not that of its other digits; read the number again", ErrTypo, text)
	}
	return ID(n), nil
}

// damm returns the check digit of H. Michael Damm's algorithm. That of digits which end in their check digit is '0'.
func damm(digits string) byte {
	// A row for each digit so far, with a column for each next one.
	const table = "0317598642" + "7092154863" + "4206871359" + "1750983426" + "6123045978" +
		"3674209581" + "5869720134" + "8945362017" + "9438617205" + "2581436790"
	check := byte('0')
	for i := range len(digits) {
		check = table[(check-'0')*10+digits[i]-'0']
	}
	return check
}
