package backup

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Position is one database's place in its server's binary log.
type Position struct {
	// Database is the first of its names in the config, and Schema its name on the server.
	Database string `json:"database"`
	Schema   string `json:"schema"`
	// Server is the server's own host name and port, and ServerID its server_id.
	Server   string `json:"server"`
	ServerID uint32 `json:"server_id"`
	File     string `json:"file"`
	Offset   int64  `json:"offset"`
	// GTIDs is empty without gtid_mode.
	GTIDs string `json:"gtids,omitempty"`
	// Beat is the last one in the database's history. Only a point has it.
	Beat int64 `json:"beat,omitempty"`
}

// Point is one moment of all databases. If each one's binary log is replayed up to its position, no transaction is torn.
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
		_, err := c.pause(ctx, pause{limit: usualPause, during: func(ctx context.Context) error {
			point = Point{Time: time.Now().UTC(), Positions: make([]Position, len(logs))}
			return each(ctx, c.databases, func(ctx context.Context, i int, db *database) (err error) {
				if point.Positions[i], err = logs[i].position(ctx); err == nil {
					point.Positions[i].Beat, err = db.beat(ctx)
				}
				return err
			})
		}})
		return err
	})
	return point, err
}

// ReadPoint returns the last of the points that a file has as JSON, one after the other.
func ReadPoint(path string) (point Point, err error) {
	file, err := os.Open(path)
	if err != nil {
		return point, fmt.Errorf("backup: %w", err)
	}
	defer file.Close()
	points := json.NewDecoder(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	for err == nil {
		var next Point
		if err = points.Decode(&next); err == nil {
			point = next
		}
	}
	if !errors.Is(err, io.EOF) || len(point.Positions) == 0 {
		return point, refuse("%s does not end with a whole point; give it lines of shardgene backup point --json", path)
	}
	return point, nil
}

// binaryLog is a server's, as one of its databases reaches it.
type binaryLog struct {
	Position
	pool  *sql.DB
	query string
}

// binaryLogs returns each database's. If one cannot be used, it returns none, and without says why.
func (c *cluster) binaryLogs(ctx context.Context) (logs []binaryLog, without string, err error) {
	for _, db := range c.databases {
		server, err := c.dialect.Server(ctx, db.pool)
		var logsRows bool
		var id uint32
		if err == nil {
			err = dialect.One(ctx, db.pool,
				"SELECT @@server_id, @@log_bin AND @@GLOBAL.binlog_format = 'ROW' AND @@GLOBAL.binlog_row_image = 'FULL'", &id, &logsRows)
		}
		if err != nil {
			return nil, "", db.wrap(err)
		}
		log := binaryLog{pool: db.pool, query: "SHOW MASTER STATUS"}
		log.Position = Position{Database: db.names[0], Schema: db.page.Database, Server: server.Address, ServerID: id}
		if server.AtLeast(8, 2, 0) && !strings.Contains(server.Version, "MariaDB") {
			log.query = "SHOW BINARY LOG STATUS"
		}
		switch _, err := log.position(ctx); {
		case dialect.Denied(err):
			return nil, fmt.Sprintf("the account of %q may not read the binary log's position; grant it REPLICATION CLIENT", db.names[0]), nil
		case err != nil:
			return nil, "", db.wrap(err)
		case !logsRows:
			return nil, fmt.Sprintf("the server of %q does not log whole rows; set log_bin, binlog_format=ROW and binlog_row_image=FULL",
				db.names[0]), nil
		}
		logs = append(logs, log)
	}
	return logs, "", nil
}

func (l binaryLog) position(ctx context.Context) (Position, error) {
	at := l.Position
	rows, err := l.pool.QueryContext(ctx, l.query)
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
