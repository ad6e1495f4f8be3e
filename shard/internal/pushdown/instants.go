package pushdown

import (
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// The finish sees a fetched TIMESTAMP as a local time, and one hour of local time repeats when daylight
// saving time ends. Where the exact point in time matters, as in ORDER BY or UNIX_TIMESTAMP, the finish reads
// a second column with the Unix time.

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
	// An extra column would appear in a * that cannot be expanded, and ROLLUP would not set it to NULL.
	if s := source.Select; s.Rollup || s.Natural || !canExpandStars(s) {
		return "", false
	}
	key := storedColumn{source, field.Name}
	if p.unixTimes[key] == "" {
		p.unixTimes[key] = p.hiddenName()
	}
	return p.unixTimes[key], true
}

// replaceInstants makes the functions and windows of a SELECT use the Unix time.
func (p *planner) replaceInstants(s *sqlplan.Select) {
	for _, use := range s.Instants {
		if name, ok := p.unixTime(use.Column); ok && use.InUTC {
			p.replace(use.Span, sql(" TIMESTAMP '1970-01-01 00:00:00' + INTERVAL "+name+" SECOND "))
		} else if ok {
			p.replace(use.Span, sql(" "+name+" "))
		}
	}
}

// keepInstants does the same, and also for ORDER BY and GROUP BY.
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
