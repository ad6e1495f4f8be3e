package pushdown

import (
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// The finish sees a fetched TIMESTAMP as a local time, and in autumn one hour of those occurs twice. Where the
// moment itself matters, as in ORDER BY or UNIX_TIMESTAMP, it reads a second column that has the Unix time.

type storedColumn struct {
	source *sqlplan.Source
	name   string
}

// unixTime names that second column, if the span is a TIMESTAMP column that the finish reads.
func (p *planner) unixTime(span sqlplan.Span) (name string, ok bool) {
	source, field := p.columnAt(span)
	if field == nil || field.Kind != dialect.Instant || source.Table == nil || p.gone[p.NameAt(span).Start] {
		return "", false
	}
	// A further column would show in a * that is not spelled out, and ROLLUP would not set it to NULL.
	if s := source.Select; s.Rollup || s.Natural || !canExpandStars(s) {
		return "", false
	}
	key := storedColumn{source, field.Name}
	if p.unixTimes[key] == "" {
		p.unixTimes[key] = p.hiddenName()
	}
	return p.unixTimes[key], true
}

// replaceInstants serves the functions and the windows of a SELECT.
func (p *planner) replaceInstants(s *sqlplan.Select) {
	for _, use := range s.Instants {
		if name, ok := p.unixTime(use.Column); ok && use.InUTC {
			p.replace(use.Span, sql(" TIMESTAMP '1970-01-01 00:00:00' + INTERVAL "+name+" SECOND "))
		} else if ok {
			p.replace(use.Span, sql(" "+name+" "))
		}
	}
}

// keepInstants also serves its ORDER BY and GROUP BY.
func (p *planner) keepInstants(s *sqlplan.Select) {
	p.replaceInstants(s)
	for _, key := range s.OrderBy {
		if span, ok := p.sortedBy(s, key); ok {
			if name, ok := p.unixTime(span); ok {
				p.replace(key.Span, sql(" "+name+" "))
			}
		}
	}
	for _, key := range s.GroupBy {
		span := key.Span
		if it := atPosition(s, key.Position); it != nil {
			span = it.Span
		}
		if name, ok := p.unixTime(span); ok {
			p.edit(key.Span, func(w *writer) { w.add(w.edited(key.Span), sql(", "+name+" ")) })
		}
	}
}
