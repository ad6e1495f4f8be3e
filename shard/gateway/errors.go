package gateway

import (
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/session"
)

// These are MySQL's numbers.
const (
	errTimedOut          = 3024
	errInsecureTransport = 3159
)

// The causes of a statement's end.
var (
	errTooLong   = errors.New("the statement has run for longer than the gateway's statement_timeout")
	errKilled    = errors.New("the statement was interrupted")
	errStopping  = errors.New("the gateway is stopping")
	errAbandoned = errors.New("the statement's rows are not needed")
)

// forClient keeps a server's own error, and gives ours the number that fits.
func forClient(err error) error {
	if own, ok := errors.AsType[*mysql.MyError](err); ok {
		return own
	}
	onShard, _ := errors.AsType[*shard.DatabaseError](err)
	fromServer, _ := errors.AsType[*driver.MySQLError](err)
	_, refused := errors.AsType[*shard.RefusalError](err)
	code := uint16(mysql.ER_UNKNOWN_ERROR)
	switch {
	case err == nil:
		return nil
	// The cause would show an address or an account.
	case onShard != nil && (errors.Is(err, shard.ErrUnavailable) || (fromServer != nil && fromServer.Number == mysql.ER_ACCESS_DENIED_ERROR)):
		return mysql.NewError(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE,
			fmt.Sprintf("the database %q is unavailable; try again later", onShard.Shard))
	case fromServer != nil && !refused:
		passed := mysql.NewError(fromServer.Number, fromServer.Message)
		if fromServer.SQLState != [5]byte{} {
			passed.State = string(fromServer.SQLState[:])
		}
		return passed
	case errors.Is(err, errTooLong):
		code = errTimedOut
	case errors.Is(err, errKilled):
		code = mysql.ER_QUERY_INTERRUPTED
	case errors.Is(err, errStopping):
		code = mysql.ER_SERVER_SHUTDOWN
	case errors.Is(err, session.ErrReadOnly):
		code = mysql.ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION
	case errors.Is(err, session.ErrDenied):
		code = mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR
	case errors.Is(err, shard.ErrTooManyRows):
		code = mysql.ER_TOO_BIG_SELECT
	case refused:
		code = mysql.ER_NOT_SUPPORTED_YET
	case errors.Is(err, shard.ErrMoved), errors.Is(err, shard.ErrMoving), errors.Is(err, shard.ErrRolledBack):
		code = mysql.ER_LOCK_DEADLOCK // clients know to repeat that
	}
	return mysql.NewError(code, err.Error())
}
