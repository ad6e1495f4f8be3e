package move

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// leaveStopped is leave for SQLite, which has one writer. So it simply holds home's lock while it copies.
func (m *Mover) leaveStopped(ctx context.Context, spec table.Declared, owners []*shardState) error {
	home, move := m.home(), tableMove(spec)
	m.report(move, StageChecking, 0)
	// This table says that the shards' rows are only a copy.
	marker := retiredName(spec.Name) + "_begun"
	stored, err := m.dialect.Tables(ctx, home.pool)
	keys, keysErr := m.dialect.ForeignKeysAcross(ctx, home.pool, []string{spec.Name})
	if err = errors.Join(err, keysErr); err == nil && len(keys) > 0 {
		err = refuse("a foreign key ties %q to %q, which would lie in different databases; drop it", keys[0].Table, keys[0].Referenced)
	}
	if err = cmp.Or(err, m.checkStored(ctx, spec.Name, home, home.pool),
		m.checkUnused(ctx, spec, check.HasTable(stored, marker))); err != nil {
		return err
	}
	conn, err := home.pool.Conn(ctx)
	if err != nil {
		return home.wrap(err)
	}
	defer pool.Discard(conn) // that rolls back
	exec := func(statements ...string) error {
		_, err := conn.ExecContext(ctx, strings.Join(statements, ";"))
		return home.wrap(err)
	}
	p, sharesHome := m.placerOf(spec.Name, owners), map[*shardState]bool{}
	own, err := m.dialect.Identity(ctx, conn)
	for _, s := range owners {
		theirs, readErr := m.dialect.Identity(ctx, s.pool)
		sharesHome[s], err = theirs == own, cmp.Or(err, readErr)
	}
	p.connTo = func(s *shardState) dialect.Conn {
		if sharesHome[s] {
			return conn
		}
		return s.pool
	}
	if err == nil {
		// Under this pragma, a view does not follow the table to its new name.
		err = exec("CREATE TABLE IF NOT EXISTS "+dialect.Quote(marker)+" (unused)", "PRAGMA legacy_alter_table = ON", "BEGIN IMMEDIATE")
	}
	for s := range sharesHome {
		if err == nil {
			err = s.wrap(p.createEmpty(ctx, conn, s))
		}
	}
	if err == nil {
		err = p.copyAll(ctx, conn, m.pace(ctx, move, StageCopying))
	}
	if err != nil {
		return err
	}
	return exec("ALTER TABLE "+dialect.Quote(spec.Name)+" RENAME TO "+dialect.Quote(retiredName(spec.Name)),
		"DROP TABLE "+dialect.Quote(marker),
		"COMMIT")
}

// createEmpty gives a shard the table with its indexes, or empties the one that it has.
func (p placer) createEmpty(ctx context.Context, home dialect.Conn, s *shardState) error {
	if _, err := p.connTo(s).ExecContext(ctx, "DELETE FROM "+dialect.Quote(p.table.Name+s.Suffix)); !dialect.NoSuchTable(err) {
		return err
	}
	statements, err := texts(ctx, home,
		"SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL ORDER BY type DESC",
		p.table.Name)
	for i, ddl := range statements {
		ws, _ := sqlplan.WordsOf(p.dialect.Syntax, ddl)
		if ws.Is(1, "TRIGGER") {
			return refuse("the table %q has a trigger, which the copy would fire again; drop it for the move", p.table.Name)
		}
		for at, w := range slices.Backward(ws[:ws.Find("(")]) {
			if ws.Is(at-1, "TABLE", "INDEX", "ON") {
				statements[i] = statements[i][:w.Start] + dialect.Quote(w.Name+s.Suffix) + statements[i][w.End:]
			}
		}
	}
	if err == nil {
		_, err = p.connTo(s).ExecContext(ctx, "SAVEPOINT whole;"+strings.Join(statements, ";\n")+";RELEASE whole")
	}
	return err
}

// copyAll copies each row as literals, which keep its values' types.
func (p placer) copyAll(ctx context.Context, home dialect.Conn, did func(int) error) error {
	columns, err := p.dialect.Columns(ctx, home, p.table.Name)
	if err != nil {
		return err
	}
	var names, literals, tuples []string
	for _, c := range columns {
		names = append(names, dialect.Quote(c.Name))
		literals = append(literals, fmt.Sprintf("iif(typeof(%s) = 'text', 'CAST(x''' || hex(%[1]s) || ''' AS TEXT)', quote(%[1]s))",
			dialect.Quote(c.Name)))
	}
	var rows [][]sql.NullString
	size := 0
	flush := func() error {
		shards, err := p.place(ctx, rows)
		byShard := map[*shardState][]string{}
		for i, s := range shards {
			byShard[s] = append(byShard[s], tuples[i])
		}
		for s, own := range byShard {
			if err == nil {
				_, err = p.connTo(s).ExecContext(ctx, fmt.Sprintf("INSERT OR ABORT INTO %s (%s) VALUES (%s)", dialect.Quote(p.table.Name+s.Suffix),
					strings.Join(names, ", "), strings.Join(own, "), (")))
				err = s.wrap(err)
			}
		}
		rows, tuples, size = nil, nil, 0
		return cmp.Or(err, did(len(shards)))
	}
	cells := make([]sql.NullString, len(p.columns)+len(literals))
	var dest []any
	for i := range cells {
		dest = append(dest, &cells[i])
	}
	err = dialect.Each(ctx, home, fmt.Sprintf("SELECT %s, %s FROM %s", p.selection(), strings.Join(literals, ", "),
		dialect.Quote(p.table.Name)),
		nil, dest, func() error {
			tuple := strings.Join(textsOf(cells[len(p.columns):]), ", ")
			rows, tuples, size = append(rows, slices.Clone(cells[:len(p.columns)])), append(tuples, tuple), size+len(tuple)
			if len(rows) < p.cfg.ChunkRows && size < insertBytes {
				return nil
			}
			return flush()
		})
	if err != nil {
		return err
	}
	return flush()
}
