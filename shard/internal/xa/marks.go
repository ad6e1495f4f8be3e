package xa

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// A transfer is a transaction that writes sharded tables in several databases. Only a transfer can tear a figure that
// is added up over the shards. Before it commits anywhere, it inserts a mark in each of those databases: a row of
// shardgene_decisions whose id begins with "#". So if the marks that a reader saw before its read are all that there
// are afterwards, no transfer was under way.

const (
	fromMarks = "FROM shardgene_decisions WHERE id > '#' AND id < '$'"
	// sweepAfter is the number of marks that may pile up before they are deleted.
	sweepAfter = 64
)

// Part is a transaction's connection to a site.
type Part struct {
	Site *Site
	Conn dialect.Conn
}

// Mark inserts a transfer's marks. It takes the sites in the same order as a pause does, so that the two cannot deadlock.
func Mark(ctx context.Context, id ID, parts []Part) error {
	slices.SortFunc(parts, func(a, b Part) int { return cmp.Compare(a.Site.ID(), b.Site.ID()) })
	for _, p := range parts {
		if err := insertMark(ctx, p.Conn, string(id)); err != nil {
			return fault.OnShard(p.Site.Name, err)
		}
		p.Site.marked.Add(1)
	}
	return nil
}

func insertMark(ctx context.Context, conn dialect.Conn, name string) error {
	_, err := conn.ExecContext(ctx, "INSERT INTO shardgene_decisions VALUES ('#"+name+"', '', 0)")
	return err
}

// endMarks inserts the row that follows all marks. It keeps a lock on their range away from where decisions are
// inserted. An account that may not write leaves it to another.
func (s *Site) endMarks(ctx context.Context) {
	_, _ = s.db.Watch(s.Pool).ExecContext(ctx, "INSERT IGNORE INTO shardgene_decisions VALUES ('$', '', 0)")
}

// Marks is a checksum of the marks in one database.
type Marks struct{ count, sum int64 }

// ReadMarks returns the marks that a plain read on conn sees.
func ReadMarks(ctx context.Context, conn dialect.Conn) (Marks, error) {
	return readMarks(ctx, conn, "")
}

// Unchanged reports whether the database has these marks and no other, not even one that is not committed. In a
// transaction, the marks stay locked until its end.
func (m Marks) Unchanged(ctx context.Context, conn dialect.Conn) (bool, error) {
	now, err := readMarks(ctx, conn, " FOR SHARE NOWAIT")
	if dialect.WouldWait(err) {
		return false, nil
	}
	return now == m, err
}

func readMarks(ctx context.Context, conn dialect.Conn, lock string) (m Marks, err error) {
	err = dialect.One(ctx, conn, "SELECT COUNT(*), BIT_XOR(CRC32(id)) "+fromMarks+lock, &m.count, &m.sum)
	if dialect.NoSuchTable(err) {
		return m, nil // no transfer can have been there
	}
	return m, err
}

// sweep deletes the committed marks. It adds a new one first, so that the checksum never returns to an earlier
// value. Each statement commits by itself, so that a process that freezes leaves nothing locked.
func (s *Site) sweep(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	s.marked.Store(0)
	conn := s.db.Watch(s.Pool)
	var marks []any
	var mark string
	err := dialect.Each(ctx, conn, "SELECT id "+fromMarks+dialect.NoLimit, nil, []any{&mark}, func() error {
		marks = append(marks, mark)
		return nil
	})
	if err != nil || len(marks) < sweepAfter {
		return err
	}
	err = insertMark(ctx, conn, rand.Text())
	for batch := range slices.Chunk(marks, collectBatch) {
		if err == nil {
			_, err = conn.ExecContext(ctx, deleting(len(batch)), batch...)
		}
	}
	if dialect.Contended(err) {
		return nil // a reader had them locked; the next sweep takes them
	}
	return err
}

// deleting returns the DELETE for n ids. Without the hint, MySQL may scan a small table, and wait for a row that is
// not committed yet.
func deleting(n int) string {
	return fmt.Sprintf("DELETE d FROM shardgene_decisions d FORCE INDEX (PRIMARY) WHERE id IN (%s)", strings.Repeat(",?", n)[1:])
}
