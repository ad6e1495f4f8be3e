package send

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A sorted page is found in rounds. Each shard is asked for its likely share of the rows up to the page's end, and for
// more if those run out. Where most of them would be dropped, only their sort keys travel, and a last round fetches the
// page's own rows.

const (
	// rowsKept is how many rows of a round stay in memory. More wait in a file.
	rowsKept = 20_000
	// mostKeys limits a page that is fetched by its keys, each of which takes placeholders.
	mostKeys = 5_000
	// triesByKeys is how often that is tried while the page's rows keep changing.
	triesByKeys = 2
)

// pages reports whether a read is found by readPage.
func (e *Sender) pages(ctx context.Context, s *Session, r *route.Route, want Shape) bool {
	m := r.Plan.Merge
	if !r.Merges() || want == AResult || want == AsCursors || len(m.Order) == 0 || m.Limit.Kind == sqlplan.Null {
		return false
	}
	page, err := merge.PageOf(e.Schema.Dialect, m.Limit, m.Offset, r.Args)
	switch {
	case err != nil || page.Limit == 0:
		return false
	case e.streams(ctx, s, r, want):
		return page.Limit <= int64(min(mostKeys, e.MaxMergeRows))
	}
	return page.Limit <= int64(e.MaxMergeRows) || page.Offset > 0
}

// pager reads one page.
type pager struct {
	*reading
	// once is true if no leg may be asked twice.
	once bool
}

func (e *Sender) readPage(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	rd, err := e.beginReading(ctx, s, r)
	if err != nil {
		return Answer{}, err
	}
	rd.page.Limit = min(rd.page.Limit, int64(e.MaxMergeRows)+1)
	p := pager{rd, s.OneQueryEach || !r.Plan.PlainRead() || (s.Tx != nil && s.Tx.TakesLocks(r))}
	found, err := p.read(ctx)
	if err != nil {
		return Answer{}, err
	}
	if len(found.Rows) > e.MaxMergeRows {
		return Answer{}, e.newBuffer(s, r, "").tooManyRows()
	}
	return whole(rows.Result{Columns: found.Columns[:len(found.Columns)-r.Plan.Merge.Hidden()], Rows: found.Rows}, nil)
}

func (p pager) read(ctx context.Context) (merge.Found, error) {
	for try := 0; try < triesByKeys && p.travelsAsKeys(); try++ {
		keys, err := p.find(ctx, true)
		if err != nil {
			return keys, err
		}
		// The rows are read later than their keys. If one has left the page meanwhile, that would leave a gap.
		if found, err := p.fetch(ctx, keys); err != nil || found.SameKeys(keys) {
			return found, err
		}
	}
	return p.find(ctx, false)
}

// fewRows is how many rows all legs together may be asked for without any thought of their shares.
func (p pager) fewRows() int64 { return int64(min(p.MaxMergeRows/100, 1000)) }

// shares returns how many rows to ask of each leg at first.
func (p pager) shares() []int64 {
	legs, genes := p.r.Legs, 0
	for i := range legs {
		genes += legs[i].Genes.Len()
	}
	shares := slices.Repeat([]int64{p.page.End()}, len(legs))
	for i := 0; i < len(legs) && !p.once; i++ {
		shares[i] = p.page.Share(float64(legs[i].Genes.Len()) / float64(genes))
		shares[i] = min(max(shares[i], p.fewRows()/int64(len(legs))), p.page.End())
	}
	return shares
}

func total(shares []int64) (n float64) {
	for _, share := range shares {
		n += float64(share)
	}
	return n
}

// travelsAsKeys reports whether the rows that are saved are worth another round.
func (p pager) travelsAsKeys() bool {
	return !p.once && p.r.Plan.Merge.Identity != nil && p.Schema.Dialect.Networked && p.page.Limit <= mostKeys &&
		len(p.r.Args) < mostUnitedArgs/2 && total(p.shares()) > float64(3*p.page.Limit+p.fewRows()/10)
}

// find returns the page, or only its keys.
func (p pager) find(ctx context.Context, onlyKeys bool) (merge.Found, error) {
	shares, first := p.shares(), make([]rows.Repeatable, len(p.r.Legs))
	defer func() { rows.CloseAll(first) }()
	variant := func(leg int) sqlplan.Variant {
		return sqlplan.Variant{Paged: true, Limit: shares[leg], Hidden: true, OnlyKeys: onlyKeys}
	}
	for short := p.allLegs(); ; {
		if err := p.keep(ctx, short, variant, first, total(shares) > float64(min(rowsKept, p.MaxMergeRows))); err != nil {
			return merge.Found{}, err
		}
		found, err := p.cut(p.page, first)
		if err != nil {
			return found, err
		}
		short = nil
		for leg, asked := range shares {
			if shares[leg] = found.Needs(leg, asked); shares[leg] > asked {
				short = append(short, leg)
			}
		}
		if short == nil {
			return found, nil
		}
	}
}

// keep asks the legs, and keeps the rows of each in memory or in a file.
func (p pager) keep(ctx context.Context, legs []int, variant variants, kept []rows.Repeatable, inFile bool) error {
	if inFile {
		files := p.newFiles()
		defer files.close()
		return p.round(ctx, legs, variant, files.into(kept))
	}
	parts := make([]rows.Result, len(kept))
	err := p.round(ctx, legs, variant, p.newBuffer(p.s, p.r, "").into(parts))
	for _, leg := range legs {
		replace(kept, leg, parts[leg].Cursor())
	}
	return err
}

func (p pager) cut(page merge.Page, kept []rows.Repeatable) (merge.Found, error) {
	var cursors []rows.Cursor
	for _, c := range kept {
		if c != nil {
			cursors = append(cursors, c.Again())
		}
	}
	found, err := page.Find(p.Schema.Dialect, p.r.Plan.Merge, cursors)
	if errors.Is(err, merge.ErrUnsortable) {
		return found, err
	}
	return found, p.r.MergeFailed(err)
}

// fetch reads the rows that have the keys, if they still meet the statement's conditions.
func (p pager) fetch(ctx context.Context, keys merge.Found) (merge.Found, error) {
	m, among := p.r.Plan.Merge, map[int][][]any{}
	for n, row := range keys.Rows {
		values := make([]any, len(m.Identity))
		for i, key := range m.Identity {
			at := m.Order[key].Hidden
			values[i] = p.Schema.Dialect.AsArgument(keys.Columns[at], row[at])
		}
		among[keys.From[n]] = append(among[keys.From[n]], values)
	}
	if len(among) == 0 {
		among[0] = nil // an empty page still has columns
	}
	variant := func(leg int) sqlplan.Variant {
		return sqlplan.Variant{Paged: true, Limit: int64(len(among[leg])), Hidden: true, Among: among[leg]}
	}
	kept := make([]rows.Repeatable, len(p.r.Legs))
	if err := p.keep(ctx, slices.Collect(maps.Keys(among)), variant, kept, false); err != nil {
		return merge.Found{}, err
	}
	return p.cut(merge.Page{Limit: p.page.Limit}, kept)
}
