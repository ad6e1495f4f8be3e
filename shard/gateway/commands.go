package gateway

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/stmt"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/session"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// UseDB implements server.Handler, as do the methods below. During the login it only notes the name, so that its answer cannot
// tell that a password was right.
func (c *client) UseDB(name string) error {
	switch {
	case c.session == nil:
		c.firstDatabase = strings.Clone(name)
	case name != "" && c.session.Use(c.life, name) != nil:
		return mysql.NewError(mysql.ER_DBACCESS_DENIED_ERROR, fmt.Sprintf("Access denied to database %.64q; use %s", name, c.database))
	}
	return nil
}

func (c *client) HandleQuery(query string) (*mysql.Result, error) { return c.run(query, nil, false) }

func (c *client) HandleStmtExecute(_ any, query string, params []any) (*mysql.Result, error) {
	args := c.arguments(params)
	c.longData = max(c.longData-dialect.PacketSize("", args)-smallCommand*len(args), 0)
	return c.run(query, args, true)
}

// beginning matches what may come before a statement's first word.
const beginning = `(?is)^(?:\s|/\*[^!].*?\*/)*`

var (
	killStatement = regexp.MustCompile(beginning + `KILL\s+(QUERY\s+|CONNECTION\s+)?(\d+)[\s;]*$`)
	ownShow       = regexp.MustCompile(beginning + `SHOW\s+(?:(?:/\*!\d*\s*)?(?:FULL|SESSION|GLOBAL)\s*(?:\*/\s*)?)?` +
		`(WARNINGS|ERRORS|STATUS|PROCESSLIST|GRANTS|PLUGINS|TRIGGERS|EVENTS|FUNCTION\s+STATUS|PROCEDURE\s+STATUS)\b`)
)

// inPlaceOf returns the query for a SHOW that tools send, and that would tell of the servers or of other sessions. Most are empty.
func (c *client) inPlaceOf(query string) string {
	found := ownShow.FindStringSubmatch(query[:min(len(query), 1024)])
	if found == nil {
		return query
	}
	switch dialect.Upper(strings.Fields(found[1])[0]) {
	case "GRANTS":
		return "SELECT CONCAT('GRANT SELECT ON `', DATABASE(), '`.* TO ', CURRENT_USER()) AS Grants"
	case "WARNINGS", "ERRORS":
		return "SELECT '' AS Level, 0 AS Code, '' AS Message LIMIT 0"
	case "STATUS":
		return "SELECT '' AS Variable_name, '' AS Value LIMIT 0"
	}
	return "SELECT '' AS Name LIMIT 0"
}

func (c *client) run(query string, args []any, binary bool) (result *mysql.Result, _ error) {
	if kill := killStatement.FindStringSubmatch(query[:min(len(query), 1024)]); kill != nil {
		id, _ := strconv.ParseUint(kill[2], 10, 64) // one that is too large is nobody's
		return nil, c.kill(id, strings.HasPrefix(dialect.Upper(kill[1]), "QUERY"))
	}
	err := c.work(func(ctx context.Context) error {
		text := c.inPlaceOf(c.sends.decode(query))
		described := c.described(ctx, text) // before the statement holds connections
		answer, err := c.session.Run(ctx, session.Call{Statement: sqlplan.Statement{SQL: text, Args: args}, Either: true})
		if c.noteStatus(ctx); err != nil || answer.Rows == nil {
			return err
		}
		defer answer.Rows.Close()
		if result, err = c.sendRows(answer.Rows, c.fields(answer.Rows.Columns(), described), binary); err != nil {
			c.abandon()
		}
		return err
	})
	return result, err
}

// abandon ends the statement, so that closing its rows does not read the rest.
func (c *client) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupt(errAbandoned)
}

// HandleFieldList serves the completion of the mysql client.
func (c *client) HandleFieldList(table, _ string) (fields []*mysql.Field, _ error) {
	err := c.work(func(ctx context.Context) error {
		text := "SELECT * FROM " + dialect.Quote(c.sends.decode(table))
		_, columns, err := c.session.Prepare(ctx, text)
		fields = c.fields(columns, c.described(ctx, text))
		return err
	})
	for _, field := range fields {
		field.DefaultValue = []byte{} // this command's answer has one
	}
	return fields, err
}

func (c *client) HandleStmtPrepare(query string) (params, columns int, prepared any, _ error) {
	if len(c.sizes) == mostPrepared || c.preparedBytes+len(query) > mostPreparedBytes {
		return 0, 0, nil, mysql.NewError(mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED,
			fmt.Sprintf("a client may have %d prepared statements, of %d MiB together; close some", mostPrepared, mostPreparedBytes>>20))
	}
	described := &stmt.PreparedStmt{}
	err := c.work(func(ctx context.Context) error {
		text := c.inPlaceOf(c.sends.decode(query))
		count, found, err := c.session.Prepare(ctx, text)
		for _, field := range c.fields(found, c.described(ctx, text)) {
			described.RawColumnFields = append(described.RawColumnFields, field.Dump())
		}
		if params = count; params > 1<<16-1 {
			return mysql.NewDefaultError(mysql.ER_PS_MANY_PARAM)
		}
		return err
	})
	if err != nil {
		return 0, 0, nil, err
	}
	c.sizes[described], c.preparedBytes = len(query), c.preparedBytes+len(query)
	return params, len(described.RawColumnFields), described, nil
}

func (c *client) HandleStmtClose(prepared any) error {
	described, _ := prepared.(*stmt.PreparedStmt)
	c.preparedBytes -= c.sizes[described]
	delete(c.sizes, described)
	return nil
}

func (c *client) HandleOtherCommand(command byte, _ []byte) error {
	switch command {
	case mysql.COM_RESET_CONNECTION:
		if err := c.conn.ResetStmts(); err != nil {
			return err
		}
		return forClient(c.reset(c.conn))
	case mysql.COM_SET_OPTION: // several statements in one call are still refused
		return nil
	}
	return mysql.NewDefaultError(mysql.ER_UNKNOWN_COM_ERROR)
}
