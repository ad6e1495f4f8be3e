package session

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A trigger or a routine reads a user variable from its connection, and not from the statement's text. So a variable that such
// stored code names goes into the session's profile, like a setting. The others do not, since each value would cost connections.

const storedCodeQuery = `SELECT /*+ SET_VAR(group_concat_max_len = 1G) */ GROUP_CONCAT(body SEPARATOR ' ') FROM (
	SELECT CAST(ACTION_STATEMENT AS BINARY) AS body FROM information_schema.TRIGGERS
	WHERE TRIGGER_SCHEMA = DATABASE() AND TRIGGER_NAME NOT LIKE 'shardgene%' UNION
	SELECT CAST(ROUTINE_DEFINITION AS BINARY) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()) code WHERE body LIKE '%@%'`

// readers is what a session knows of stored code.
type readers struct {
	// atHome and onShards have its text, as of readAt. That is zero after a statement that may have changed it.
	atHome, onShards []byte
	readAt           time.Time
	// passed has the SQL for each variable that it names.
	passed map[string]string
}

// passToStoredCode gives the session's connections a variable, if stored code names it.
func (s *Session) passToStoredCode(ctx context.Context, name string, value held) (err error) {
	r := &s.readers
	if s.Confined { // it can run none
		return nil
	}
	if time.Since(r.readAt) > time.Second {
		if err := s.readStoredCode(ctx); err != nil {
			return err
		}
	}
	names, err := regexp.Compile("(?i)@[`'\"]?" + regexp.QuoteMeta(name[1:]) + `(?:[^\w$.]|$)`)
	if err != nil {
		return unsupported("the variable's name is not UTF-8 text", "rename it")
	}
	onShards := names.Match(r.onShards)
	if !onShards && !names.Match(r.atHome) {
		return nil
	}
	literal := value.text()
	switch value.value.(type) {
	case string:
		literal = fmt.Sprintf("_utf8mb4 x'%x'", literal)
	case []byte:
		literal = fmt.Sprintf("_binary x'%x'", literal)
	}
	if r.passed == nil {
		r.passed = map[string]string{}
	}
	r.passed[name] = literal
	outdated := s.tx != nil && s.tx.outdated
	if err = s.useSettings(s.values); s.tx != nil && !onShards && !s.ReadOnly {
		s.tx.outdated = outdated // setVariable tells its connection to home
	}
	return err
}

func (s *Session) readStoredCode(ctx context.Context) error {
	shard, err := s.base.Owners.AnyShard(ctx)
	if err != nil {
		return err
	}
	onShard, err := s.readOn(ctx, shard, sqlplan.Statement{SQL: storedCodeQuery})
	if err != nil {
		return err
	}
	var atHome sql.Null[[]byte]
	err = dialect.One(s.inProfile(ctx), s.atHome(), storedCodeQuery, &atHome)
	s.readers.atHome, s.readers.onShards = atHome.V, fmt.Appendf(nil, "%s", onShard.Rows[0][0])
	if err == nil {
		s.readers.readAt = time.Now()
	}
	return err
}
