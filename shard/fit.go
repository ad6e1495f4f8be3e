package shard

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// checkKeyFits refuses a key that the shard would store as another value, which has another gene.
func (c *conn) checkKeyFits(r *route, s *slot, column *sqlplan.Column, v sqlplan.Value) error {
	keys, server := s.keys.Load(), s.db.server.Load()
	if column.Role != sqlplan.Key || keys == nil || server == nil {
		return nil
	}
	stored, known := (*keys)[column]
	if !known {
		return nil
	}
	key := scalarIn(column, v, r.args)
	cause := converted(stored, key)
	// A strict server refuses by itself, and knows its columns as they are now.
	if cause == "" && (r.plan.Lenient || !server.Strict || c.cluster.settings.latest.Load() > 0 || c.tx.changedSettings()) {
		cause = cutToFit(stored, server, key)
	}
	if cause == "" {
		return nil
	}
	s.inspected.Store(false) // the column may have been widened since
	return refuse(ErrNoShardKey, column.Table, fmt.Sprintf("on shard %q the value for %s %s, which changes its gene", s.name, column.Name, cause),
		"correct the value, or change the column's type on every shard")
}

// converted says how the database would change a key without complaint, however strict it is.
func converted(stored *dialect.Column, key scalar) (cause string) {
	switch {
	case key.kind == sqlplan.Integer && key.n == 0 && stored.AutoIncrement:
		return "is 0, for which the database would make one up"
	case key.kind == sqlplan.String && stored.Padded && int64(len(key.text)) < stored.Length:
		return fmt.Sprintf("would be padded to %d bytes", stored.Length)
	case key.kind == sqlplan.String && stored.ReadsNumbers:
		n, _ := strconv.ParseInt(key.text, 10, 64)
		if _, err := strconv.ParseFloat(strings.TrimSpace(key.text), 64); err == nil && strconv.FormatInt(n, 10) != key.text {
			return "would be stored as a number"
		}
	}
	return ""
}

// cutToFit says how a database that is not strict would change a key.
func cutToFit(stored *dialect.Column, server *dialect.Server, key scalar) (cause string) {
	if key.kind == sqlplan.Integer {
		if key.n > stored.Largest {
			return fmt.Sprintf("would be cut to %d", stored.Largest)
		}
		return ""
	}
	length := len(key.text)
	if stored.Collation != "" && server.LongestRune > 1 {
		length = utf8.RuneCountInString(key.text)
		if !utf8.ValidString(key.text) || strings.ContainsFunc(key.text, func(r rune) bool { return utf8.RuneLen(r) > server.LongestRune }) {
			return "has a character that the connection's character set lacks"
		}
	}
	if stored.Length > 0 && int64(length) > stored.Length {
		return fmt.Sprintf("would be cut to the column's length of %d", stored.Length)
	}
	return ""
}

// changedSettings tells that the transaction has run a statement such as SET. It accepts a nil transaction.
func (t *transaction) changedSettings() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pinned != nil
}
