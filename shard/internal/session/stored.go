package session

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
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

// storedCodeNames reports whether stored code names a variable.
func (s *Session) storedCodeNames(ctx context.Context, name string) (atHome, onShards bool, _ error) {
	if s.ReadOnly || !s.engine.Schema.Dialect.Networked { // it runs none
		return false, false, nil
	}
	if time.Since(s.readers.readAt) > time.Second {
		if err := s.readStoredCode(ctx); err != nil {
			return false, false, err
		}
	}
	names, err := regexp.Compile("(?i)@[`'\"]?" + regexp.QuoteMeta(name[1:]) + `(?:[^\w$.]|$)`)
	if err != nil {
		return false, false, unsupported("the variable's name is not UTF-8 text", "rename it")
	}
	return names.Match(s.readers.atHome), names.Match(s.readers.onShards), nil
}

// passToStoredCode gives the session's connections a variable, if stored code names it.
func (s *Session) passToStoredCode(ctx context.Context, name string, value held) error {
	r := &s.readers
	atHome, onShards, err := s.storedCodeNames(ctx, name)
	if !atHome && !onShards {
		return err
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
	if err := s.useSettings(s.values); err != nil || !s.HoldsConnections() {
		return err
	}
	s.tx.outdated = outdated || (onShards && s.tx.outdated)
	return s.tellHome(ctx, name, value)
}

func (s *Session) readStoredCode(ctx context.Context) error {
	shard, err := s.base.Owners.AnyShard(ctx)
	if err != nil {
		return err
	}
	// These pools are apart from the transaction's, whose last statement must stay the caller's.
	t := s.engine.Topology
	var atHome, onShards sql.Null[[]byte]
	err = errors.Join(dialect.One(ctx, t.Apart(t.Home), storedCodeQuery, &atHome),
		dialect.One(ctx, t.Apart(shard.DB), storedCodeQuery, &onShards))
	s.readers.atHome, s.readers.onShards = atHome.V, onShards.V
	if err == nil {
		s.readers.readAt = time.Now()
	}
	return err
}
