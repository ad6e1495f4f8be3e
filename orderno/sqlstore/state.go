package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/orderno/internal/setup"
)

// state is the store's own row, as of now.
type state struct {
	// server names the server and its boot.
	server        string
	now           time.Time
	failovers     int64
	failoverAt    time.Time
	longestWindow time.Duration
	// created is the sum of the tables' times of creation, and lost is the most by which a restore can have lowered a counter.
	created, lost int64
}

// maxServerChanges is how often in a row another server may answer than the one just noted. A failover explains a few.
const maxServerChanges = 8

// bootRecord is the SQL for the record "boot": twice the boot's number, plus 1 if it can lose commits.
func (s *Store) bootRecord() string { return "(2 * " + s.boot + " + " + s.lossy + ")" }

// state reads the store's row. On a server that it has not seen before, it first lets the clusters check for a restore.
func (s *Store) state(ctx context.Context) (state, error) {
	for {
		st, err := s.readState(ctx)
		if err != nil {
			return st, err
		}
		if again, err := history.LinkOf(s).Confirm(ctx, fmt.Sprint(st.server, "/", st.created)); !again {
			return st, err
		}
	}
}

// record is the SQL for a record's value, or for otherwise.
func record(name, otherwise string) string {
	return fmt.Sprintf("COALESCE((SELECT value FROM shardgene_records WHERE name = '%s'), '%s')", name, otherwise)
}

// readState reads the store's row. If grants may have been lost since it was last read, it first counts a failover there.
func (s *Store) readState(ctx context.Context) (state, error) {
	query := fmt.Sprintf("SELECT format, server = %s, failovers, failover_at, longest_window, %s, %s, %s, %s, %s, %s, %s, %s "+
		"FROM shardgene_store", s.server, s.running, s.now, s.autocommit, s.bootRecord(), record("boot", "0"),
		s.created, record("created", "-1"), record("lost", "0"))
	for range maxServerChanges {
		var st state
		var found, now, failoverAt, longest, boot, notedBoot, notedCreated int64
		var sameServer, autocommit bool
		err := s.query(ctx, query, nil,
			[]any{&found, &sameServer, &st.failovers, &failoverAt, &longest, &st.server, &now, &autocommit, &boot, &notedBoot,
				&st.created, &notedCreated, &st.lost}, nil)
		switch {
		case err != nil:
		case found == 0:
			err = setup.Wrong("the table shardgene_store is empty; run shardgene migrate, the store's Migrate, or all of its DDL")
		case found > format:
			err = setup.Wrong("the store has format %d and this release reads up to %d; upgrade shardgene", found, format)
		case !autocommit:
			err = setup.Wrong("autocommit is off, so a grant could be rolled back; add autocommit=1 to the store's DSN")
		case !sameServer:
			err = s.noteServer(ctx)
		case notedCreated >= 0 && !sameCreation(st.created, notedCreated):
			if err = s.countFailoverAfter(ctx, st.failovers); err == nil {
				err = s.setRecord(ctx, "created", fmt.Sprint(st.created)) // not as of now, since the load may have gone on
			}
		case boot%2+notedBoot%2 > 0 && (boot/2 != notedBoot/2 || boot > notedBoot):
			err = s.noteBoot(ctx, notedBoot, boot, st.failovers)
		default:
			if notedCreated < 0 {
				_ = s.setRecord(ctx, "created", s.created) // an account that only reads leaves it to another
			}
			st.now, st.longestWindow = time.UnixMilli(now), time.Duration(longest)*time.Millisecond
			if st.failovers > 0 {
				st.failoverAt = time.UnixMilli(failoverAt)
			}
			return st, nil
		}
		if err != nil {
			return st, err
		}
	}
	return state{}, setup.Wrong("reads and writes reach different servers, " +
		"as behind a proxy that sends SELECTs to a replica; send all of the store's statements to the primary")
}

func (s *Store) countFailover() string { return "failovers = failovers + 1, failover_at = " + s.now }

// countFailoverAfter counts a failover. Of those who notice it at the same time, and so have seen the same count, only one does.
func (s *Store) countFailoverAfter(ctx context.Context, seen int64) error {
	_, err := s.exec(ctx, "UPDATE shardgene_store SET "+s.countFailover()+" WHERE id = 1 AND failovers = ?", seen)
	return err
}

// sameCreation allows each of three tables the hour that daylight saving repeats, which different zones read differently.
func sameCreation(a, b int64) bool { return (a-b)%3600 == 0 && max(a, b)-min(a, b) <= 3*3600 }

// noteServer counts a change of server. Its tables have their own time of creation, which must not count a second time.
func (s *Store) noteServer(ctx context.Context) error {
	err := s.setRecord(ctx, "created", s.created)
	if err == nil {
		_, err = s.exec(ctx,
			fmt.Sprintf("UPDATE shardgene_store SET server = %s, %s WHERE id = 1 AND server <> %[1]s", s.server, s.countFailover()))
	}
	return err
}

// noteBoot is for a server that can lose commits, or could when it was last noted. Its restart counts as a failover.
// The failover is counted first: if the record is then lost, it is only counted again.
func (s *Store) noteBoot(ctx context.Context, noted, boot, failovers int64) error {
	if boot/2 != noted/2 {
		if err := s.countFailoverAfter(ctx, failovers); err != nil {
			return err
		}
	}
	_, err := s.exec(ctx, "INSERT INTO shardgene_records (name, value) VALUES ('boot', '0')"+s.unlessPresent("name"))
	if err == nil {
		_, err = s.exec(ctx, "UPDATE shardgene_records SET value = ? WHERE name = 'boot' AND "+s.bootRecord()+" = ?", boot, boot)
	}
	return err
}

// setRecord sets a record that may change to the value of a SQL expression.
func (s *Store) setRecord(ctx context.Context, name, value string) error {
	_, err := s.exec(ctx, fmt.Sprintf("INSERT INTO shardgene_records (name, value) VALUES ('%s', %s)", name, value)+s.unlessPresent("name"))
	if err == nil {
		_, err = s.exec(ctx, fmt.Sprintf("UPDATE shardgene_records SET value = %s WHERE name = '%s'", value, name))
	}
	return err
}
