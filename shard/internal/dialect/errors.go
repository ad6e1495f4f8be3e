package dialect

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
)

// MySQL's error numbers.
const (
	tooManyConnections     = 1040
	shuttingDown           = 1053
	hostBlocked            = 1129
	tooManyUserConnections = 1203
	deadlock               = 1213
	accountLimit           = 1226
	tooManyStatements      = 1461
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
