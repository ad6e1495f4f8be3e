package dialect

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
)

// MySQL's error numbers.
const (
	tooManyConnections     = 1040
	unknownDatabase        = 1049
	shuttingDown           = 1053
	duplicateKey           = 1062
	unknownThread          = 1094
	hostBlocked            = 1129
	tableDenied            = 1142
	noSuchTable            = 1146
	tooManyUserConnections = 1203
	lockWaitTimeout        = 1205
	deadlock               = 1213
	accountLimit           = 1226
	privilegeNeeded        = 1227
	xaUnknown              = 1397
	xaFailed               = 1401
	xaRolledBack           = 1402
	tooManyStatements      = 1461
	lockNoWait             = 3572
	jsonTableValue         = 3669
	idleTooLong            = 4031
)

// hasNumber goes by the text, since the plugin links no driver.
func hasNumber(err error, numbers ...int) bool {
	var found int
	for ; err != nil && found == 0; err = errors.Unwrap(err) {
		_, _ = fmt.Sscanf(err.Error(), "Error %d", &found)
	}
	return slices.Contains(numbers, found)
}

// Unreachable tells that a connection broke, or that the server turned it away.
func Unreachable(err error) bool {
	if err == nil {
		return false
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, driver.ErrBadConn) || err.Error() == "invalid connection" ||
		TooManyConnections(err) || hasNumber(err, shuttingDown, hostBlocked, idleTooLong)
}

// TooManyConnections tells that the server, or the account, has no room for a further one.
func TooManyConnections(err error) bool {
	return hasNumber(err, tooManyConnections, tooManyUserConnections, accountLimit)
}

// TooManyStatements tells that the server has no room for a further prepared statement.
func TooManyStatements(err error) bool { return hasNumber(err, tooManyStatements) }

// NoSuchTable tells that the database lacks a table.
func NoSuchTable(err error) bool { return hasNumber(err, noSuchTable) || says(err, "no such table") }

// Duplicate tells that a unique key has refused a row.
func Duplicate(err error) bool {
	return hasNumber(err, duplicateKey) || says(err, "UNIQUE constraint failed")
}

// Contended tells that a statement has lost against another's lock. Outside a transaction it can be sent again.
func Contended(err error) bool {
	return hasNumber(err, deadlock, lockWaitTimeout) || says(err, "database is locked")
}

// says is hasNumber for SQLite, whose drivers agree only on the text.
func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// NoSuchConnection tells that a KILL has come too late.
func NoSuchConnection(err error) bool { return hasNumber(err, unknownThread) }

// WouldWait tells that a read with NOWAIT has met a lock.
func WouldWait(err error) bool { return hasNumber(err, lockNoWait) }

// Denied tells that the account lacks a privilege. XA RECOVER reports that as a failure of its own.
func Denied(err error) bool { return hasNumber(err, privilegeNeeded, xaFailed) }

// TableDenied tells that the account may not do that to the table.
func TableDenied(err error) bool { return hasNumber(err, tableDenied) }

// WithRemedy adds one to the server's error for a database that does not exist. Any other error stays as it is.
func WithRemedy(err error) error {
	if hasNumber(err, unknownDatabase) {
		return fmt.Errorf("%w; create it with CREATE DATABASE or shardgene init --mysql, or correct the DSN", err)
	}
	return err
}

// BranchIsGone tells that an XA transaction was finished already, or had changed nothing.
func BranchIsGone(err error) bool { return hasNumber(err, xaUnknown, xaRolledBack) }

// Unloadable tells that a shipped value does not fit the type of its own column.
func Unloadable(err error) bool { return hasNumber(err, jsonTableValue) }
