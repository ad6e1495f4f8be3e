package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Position is a place in one server's binary log.
type Position struct {
	// Server is its host name and port, and Databases names what the config has on it.
	Server    string   `json:"server"`
	Databases []string `json:"databases"`
	File      string   `json:"file"`
	Offset    int64    `json:"offset"`
	// GTIDs is empty without gtid_mode.
	GTIDs string `json:"gtids,omitempty"`
}

// Point is one moment of all servers. If each one's binary log is replayed up to its position, no transaction is torn.
type Point struct {
	Time      time.Time  `json:"time"`
	Positions []Position `json:"positions"`
}

// TakePoint pauses the commits for under a second, and returns that moment's positions. Every server needs its binary log on.
func TakePoint(ctx context.Context, file *config.File) (point Point, err error) {
	c, err := openSound(ctx, file)
	if err != nil {
		return point, err
	}
	defer c.close()
	if !c.dialect.Networked {
		return point, refuse("only MySQL has a binary log; use shardgene backup run")
	}
	logs, without, err := c.binaryLogs(ctx)
	if err != nil {
		return point, err
	} else if without != "" {
		return point, refuse("%s", without)
	}
	err = c.retryPause(ctx, func() error {
		_, err := c.pause(ctx, pause{limit: usualPause, during: func(ctx context.Context) (err error) {
			point.Time = time.Now().UTC()
			point.Positions, err = logs.positions(ctx)
			return err
		}})
		return err
	})
	return point, err
}

// binaryLog is one server's, as its first database reaches it.
type binaryLog struct {
	Position
	via   *database
	query string
}

type binaryLogs []*binaryLog

// binaryLogs returns each server's. If one cannot be used, it returns none, and without says why.
func (c *cluster) binaryLogs(ctx context.Context) (logs binaryLogs, without string, err error) {
	for _, db := range c.databases {
		server, err := c.dialect.Server(ctx, db.pool)
		if err != nil {
			return nil, "", db.wrap(err)
		}
		if i := slices.IndexFunc(logs, func(l *binaryLog) bool { return l.via.server() == db.server() }); i >= 0 {
			logs[i].Databases = append(logs[i].Databases, db.names...)
			continue
		}
		log := &binaryLog{Position{Server: server.Address, Databases: slices.Clone(db.names)}, db, "SHOW MASTER STATUS"}
		if server.AtLeast(8, 2, 0) && !strings.Contains(server.Version, "MariaDB") {
			log.query = "SHOW BINARY LOG STATUS"
		}
		switch at, err := log.position(ctx); {
		case dialect.Denied(err):
			return nil, fmt.Sprintf("the account of %q may not read the binary log's position; grant it REPLICATION CLIENT", db.names[0]), nil
		case err != nil:
			return nil, "", db.wrap(err)
		case at.File == "":
			return nil, fmt.Sprintf("the server of %q has no binary log; start it with log_bin", db.names[0]), nil
		}
		logs = append(logs, log)
	}
	return logs, "", nil
}

func (l *binaryLog) position(ctx context.Context) (Position, error) {
	at := l.Position
	rows, err := l.via.pool.QueryContext(ctx, l.query)
	if err != nil {
		return at, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err == nil && rows.Next() {
		err = rows.Scan([]any{&at.File, &at.Offset, new(string), new(string), &at.GTIDs}[:len(columns)]...) // MariaDB has no GTIDs here
	}
	at.GTIDs = strings.ReplaceAll(at.GTIDs, "\n", "")
	return at, cmp.Or(err, rows.Err())
}

func (logs binaryLogs) each(ctx context.Context, do func(context.Context, int) error) error {
	var databases []*database
	for _, l := range logs {
		databases = append(databases, l.via)
	}
	return each(ctx, databases, func(ctx context.Context, i int, _ *database) error { return do(ctx, i) })
}

func (logs binaryLogs) positions(ctx context.Context) ([]Position, error) {
	all := make([]Position, len(logs))
	return all, logs.each(ctx, func(ctx context.Context, i int) (err error) {
		all[i], err = logs[i].position(ctx)
		return err
	})
}

// starts returns positions from which to replay onto copies that are taken next. A transaction is logged before it is
// visible, and a server commits in the log's order. So once a later write has returned, all before the position are visible.
func (logs binaryLogs) starts(ctx context.Context) ([]Position, error) {
	all, err := logs.positions(ctx)
	if err != nil {
		return nil, err
	}
	return all, logs.each(ctx, func(ctx context.Context, i int) error {
		err := execAll(ctx, logs[i].via.pool, "UPDATE "+history.TableName+" SET version = version + 1 WHERE id = 1")
		if dialect.NoSuchTable(err) {
			return nil // a server with only an unused database
		}
		return err
	})
}
