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
		hasNumber(err, tooManyConnections, shuttingDown, hostBlocked, tooManyUserConnections, accountLimit, idleTooLong)
}
