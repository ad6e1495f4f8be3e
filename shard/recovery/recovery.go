// Package recovery shows and finishes the atomic transactions that are in doubt: those
// whose commit was interrupted, and whose rows stay locked until someone finishes it.
//
// Every running instance does that by itself. This package is for tools, and for times when no instance is running.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/tool"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// timeout limits each request to a database.
const timeout = 5 * time.Second

// Outcome is a transaction's result, as recorded at its commit point.
type Outcome string

// The outcomes.
const (
	Committed  Outcome = "committed"
	RolledBack Outcome = "rolled back"
	Unknown    Outcome = "unknown"
)

// Transaction is an atomic transaction.
type Transaction struct {
	ID    string    `json:"id"`
	Began time.Time `json:"began"`
	// Prepared names the databases in which it is in doubt, each as shard.Home or by its first shard.
	Prepared []string `json:"prepared,omitempty"`
	Outcome  Outcome  `json:"outcome"`
	// Problem says why the outcome is Unknown, or why it could not be carried out.
	Problem string `json:"problem,omitempty"`
}

// Databases are the databases of one cluster. They are not safe for concurrent use.
type Databases struct {
	cluster *tool.Cluster
	sites   xa.Sites
}

// Open returns the databases of a config file. It does not wait for any server.
func Open(file *config.File) (*Databases, error) { return databasesOf(tool.Open(file, tool.Options{})) }

// Of returns the databases of a cluster that was passed to db.Use, even if that failed.
func Of(cluster *shard.Cluster) (*Databases, error) { return databasesOf(tool.Of(cluster)) }

func databasesOf(c *tool.Cluster, err error) (*Databases, error) {
	if err != nil {
		return nil, err
	}
	if d := c.Topology.Dialect; !d.TwoPhase {
		return nil, errors.Join(fmt.Errorf("%w: only MySQL has transactions in doubt, and the driver is %s", shard.ErrInvalidConfig, d.Name),
			c.Close())
	}
	d := &Databases{cluster: c}
	for _, db := range c.Databases() {
		d.sites = append(d.sites, xa.NewSite(c.Topology, db))
	}
	return d, nil
}

// Close closes what Open has opened.
func (d *Databases) Close() error { return d.cluster.Close() }

func onSite(s *xa.Site, err error) error {
	if err == nil || errors.Is(err, xa.ErrNotSetUp) {
		return nil
	}
	return fmt.Errorf("recovery: %q: %w", s.Name, err)
}

func (t *Transaction) note(committed bool, err error) {
	switch {
	case err != nil:
		t.Outcome, t.Problem = Unknown, err.Error()
	case committed:
		t.Outcome, t.Problem = Committed, ""
	default:
		t.Outcome, t.Problem = RolledBack, ""
	}
}

// found groups prepared branches by their transaction.
type found map[xa.ID]*Transaction

func (f found) add(id xa.ID, s *xa.Site) *Transaction {
	if f[id] == nil {
		f[id] = &Transaction{ID: string(id), Began: id.Began()}
	}
	if !slices.Contains(f[id].Prepared, s.Name) {
		f[id].Prepared = append(f[id].Prepared, s.Name)
	}
	return f[id]
}

func (f found) oldestFirst() (all []Transaction) {
	for _, id := range slices.Sorted(maps.Keys(f)) {
		all = append(all, *f[id])
	}
	return all
}

// InDoubt lists the transactions that have been in doubt for more than a moment, oldest first. It changes
// nothing. Its error names the databases that did not answer; the list has what the others hold.
func (d *Databases) InDoubt(ctx context.Context) ([]Transaction, error) {
	all := found{}
	var errs []error
	for _, s := range d.sites {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		branches, err := s.Prepared(bounded)
		cancel()
		errs = append(errs, onSite(s, err))
		for _, branch := range branches {
			if time.Since(branch.Transaction.Began()).Abs() >= xa.Grace {
				all.add(branch.Transaction, s)
			}
		}
	}
	// A commit point that does not answer is waited for only once.
	failed := map[string]error{}
	for id, t := range all {
		point := id.Point()
		committed, err := false, failed[point]
		if err == nil {
			bounded, cancel := context.WithTimeout(ctx, timeout)
			committed, err = d.sites.Decision(bounded, id, false)
			cancel()
		}
		if errors.Is(err, context.DeadlineExceeded) {
			failed[point] = err
		}
		t.note(committed, err)
	}
	return all.oldestFirst(), errors.Join(errs...)
}

// Finish commits or rolls back each transaction in doubt, as its commit point says, and returns them. Running
// instances do the same. It takes up to about 12 s if a frozen process has to be disconnected. It never
// guesses: a transaction that it cannot finish has a Problem.
func (d *Databases) Finish(ctx context.Context) ([]Transaction, error) {
	all, errs := found{}, make([]error, len(d.sites))
	var recoveries []*xa.Recovery
	for _, s := range d.sites {
		recoveries = append(recoveries, &xa.Recovery{Site: s, Sites: d.sites, Timeout: timeout})
	}
	for began := time.Now(); ; {
		waiting, late := false, time.Since(began) > xa.Patience+xa.Grace
		for i, r := range recoveries {
			if errs[i] != nil {
				continue
			}
			results, err := r.Round(ctx, time.Now())
			errs[i], waiting = onSite(r.Site, err), waiting || r.Waiting()
			for _, result := range results {
				all.add(result.Transaction, r.Site).note(result.Committed, result.Err)
			}
		}
		if !waiting || late {
			return all.oldestFirst(), errors.Join(errs...)
		}
		if err := background.Pause(ctx, 250*time.Millisecond); err != nil {
			return all.oldestFirst(), err
		}
	}
}

// Outcome looks up one transaction, like Cluster.Committed. It returns an error only if id is malformed.
func (d *Databases) Outcome(ctx context.Context, id string) (Transaction, error) {
	parsed, ok := xa.ParseID(id)
	if !ok {
		return Transaction{}, fmt.Errorf("recovery: %.80q is no transaction's id; copy the one that starts with sg1- from the error", id)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+time.Duration(len(d.sites))*time.Second)
	defer cancel()
	committed, err := d.sites.Outcome(ctx, id)
	if unknown, ok := errors.AsType[*fault.OutcomeUnknownError](err); ok {
		err = unknown.Err
	}
	t := Transaction{ID: id, Began: parsed.Began()}
	t.note(committed, err)
	return t, nil
}

// SwitchOff records that the cluster no longer uses atomic commit, once no transaction is in doubt. It changes nothing else in
// the catalogs. An instance that still has the setting switches it on again, so deploy without it first.
func (d *Databases) SwitchOff(ctx context.Context) error {
	finished, err := d.Finish(ctx)
	if i := slices.IndexFunc(finished, func(t Transaction) bool { return t.Outcome == Unknown }); i >= 0 && err == nil {
		err = fmt.Errorf("recovery: transaction %s is still in doubt: %s; remove the cause, and run this again",
			finished[i].ID, finished[i].Problem)
	}
	for i := 0; i < len(d.sites) && err == nil; i++ {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		if err = (catalog.DB{Conn: d.sites[i].Pool}).SwitchOff(bounded, catalog.AtomicCommit); dialect.NoSuchTable(err) {
			err = nil // home need not be a shard
		}
		cancel()
		err = onSite(d.sites[i], err)
	}
	return err
}
