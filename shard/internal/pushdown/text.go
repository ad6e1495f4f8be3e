package pushdown

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// text is a piece of SQL with the arguments of its placeholders.
type text = sqlplan.Statement

func sql(s string) text { return text{SQL: s} }

func join(separator string, parts ...text) (all text) {
	pieces := make([]string, len(parts))
	for i, part := range parts {
		pieces[i], all.Args = part.SQL, append(all.Args, part.Args...)
	}
	all.SQL = strings.Join(pieces, separator)
	return all
}

// fill replaces each %s of a format with the next part. The last part is reused for any further %s.
func fill(format string, parts ...text) text {
	var all []text
	for i, piece := range strings.Split(format, "%s") {
		if i > 0 {
			all = append(all, parts[min(i, len(parts))-1])
		}
		all = append(all, sql(piece))
	}
	return join("", all...)
}

// clause returns the keyword followed by the parts, or nothing if there are no parts.
func clause(keyword, separator string, parts []text) text {
	if len(parts) == 0 {
		return text{}
	}
	return join("", sql(" "+keyword+" "), join(separator, parts...))
}

func columnOf(source *sqlplan.Source, name string) text {
	return sql(dialect.Quote(source.Alias) + "." + dialect.Quote(name))
}

func placeholders(args ...any) text {
	return text{SQL: strings.Repeat(",?", len(args))[1:], Args: args}
}

// original returns a part of the caller's statement as it is.
func (p *planner) original(span sqlplan.Span) text { return p.Plan.Excerpt(span, p.Args) }

// parenthesized returns a condition of the caller's, ready to be joined with AND.
func (p *planner) parenthesized(term sqlplan.Term) text { return fill("(%s)", p.original(term.Span)) }

// restFrom returns the span from an offset to the end of the statement.
func (p *planner) restFrom(start int) sqlplan.Span {
	return sqlplan.Span{Start: start, End: len(p.Plan.SQL)}
}

// edit replaces a span of the statement. Edits may nest, but not overlap.
type edit struct {
	sqlplan.Span
	write func(*writer)
	// order is the edit's sequence number. Of two edits with the same span, the later one wraps the earlier.
	order int
}

func (p *planner) edit(span sqlplan.Span, write func(*writer)) {
	p.edits = append(p.edits, edit{span, write, len(p.edits)})
}

func (p *planner) replace(span sqlplan.Span, with text) {
	p.edit(span, func(w *writer) { w.add(with) })
}

// push records that the shards evaluate a span, and replaces it in the finish.
func (p *planner) push(span sqlplan.Span, with string) {
	p.pushed = append(p.pushed, span)
	for _, name := range p.NamesIn(span) {
		p.gone[name.Start] = true
	}
	p.replace(span, sql(" "+with+" "))
}

func (p *planner) isPushed(span sqlplan.Span) bool {
	return slices.ContainsFunc(p.pushed, func(pushed sqlplan.Span) bool { return pushed.Contains(span) })
}

// writer writes the caller's statement with the edits.
type writer struct {
	*planner
	// loaded holds the subquery that yields each source's fetched rows.
	loaded map[*sqlplan.Source]text
	parts  []text
	// next is the first edit that lies within the one being written.
	next int
	// searches is true if a full-text search was written. Fetched rows have no index for one.
	searches bool
}

func (p *planner) newWriter() *writer {
	slices.SortFunc(p.edits, func(a, b edit) int { return cmp.Or(a.Start-b.Start, b.End-a.End, b.order-a.order) })
	return &writer{planner: p, loaded: map[*sqlplan.Source]text{}}
}

func (w *writer) add(parts ...text) { w.parts = append(w.parts, parts...) }

func (w *writer) statement() text { return join("", w.parts...) }

// copy writes a span with the edits within it.
func (w *writer) copy(span sqlplan.Span) {
	outer := w.next
	first := sort.Search(len(w.edits), func(i int) bool { return w.edits[i].Start >= span.Start })
	for i := max(first, outer); i < len(w.edits) && w.edits[i].Start < span.End; i++ {
		if e := w.edits[i]; span.Contains(e.Span) {
			w.keep(sqlplan.Span{Start: span.Start, End: e.Start})
			w.next, span.Start = i+1, e.End
			e.write(w)
		}
	}
	w.keep(span)
	w.next = outer
}

// keep writes a span unchanged.
func (w *writer) keep(span sqlplan.Span) {
	w.searches = w.searches || w.Calls(span, "AGAINST")
	w.add(w.original(span))
}

// edited returns what copy would write.
func (w *writer) edited(span sqlplan.Span) text {
	before := w.parts
	w.parts = nil
	w.copy(span)
	written := w.statement()
	w.parts = before
	return written
}

// elsewhere is edited for a span that lies outside the edit that is being written.
func (w *writer) elsewhere(span sqlplan.Span) text {
	outer := w.next
	w.next = 0
	defer func() { w.next = outer }()
	return w.edited(span)
}
