package dialect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/carry"
)

// RaiseWarnings follows a SELECT that serves a write. In strict mode, MySQL fails a write for a bad value in any of its
// expressions, but only warns in a SELECT. This returns the error that the write would have had.
func RaiseWarnings(ctx context.Context, conn Conn) error {
	// A value that is out of range, cut short or malformed; a division by zero; a logarithm or a date that does not exist.
	failsWrites := []int{1260, 1264, 1265, 1292, 1365, 1366, 1367, 1411, 1441, 3020, 3156}
	var level, message, signal, mode string
	var code int
	err := Each(ctx, conn, "SHOW WARNINGS", nil, []any{&level, &code, &message}, func() error {
		if signal == "" && level != "Note" && slices.Contains(failsWrites, code) {
			signal = fmt.Sprintf("SIGNAL SQLSTATE '22007' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = %s", code,
				carry.Literal(fmt.Sprintf("%.128s", message)))
		}
		return nil
	})
	if err != nil || signal == "" {
		return err
	}
	if err := One(ctx, conn, "SELECT @@sql_mode", &mode); err != nil || !strings.Contains(mode, "STRICT_") {
		return err
	}
	_, err = conn.ExecContext(ctx, signal)
	return err
}
