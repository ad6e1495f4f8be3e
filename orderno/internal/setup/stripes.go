package setup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const stripesRemedy = "list the same databases in the same order in every program"

// Stripes is a list of databases, of which number i issues only values equal
// to i modulo their count. A single database is the list of one.
//
// Each database has a random id and records the whole list of ids. It is used
// only once it is also marked ready, which happens after all have recorded
// that same list. So two programs that disagree can never both issue.
type Stripes struct {
	stores  []Recorder
	listKey string
	timeout time.Duration

	list      atomic.Pointer[string]
	verified  []atomic.Bool
	preferred atomic.Int32
}

// NewStripes checks nothing yet. Lists with different scopes are independent.
func NewStripes[S Recorder](scope string, stores []S, timeout time.Duration) *Stripes {
	s := &Stripes{listKey: "stripes/" + scope, timeout: timeout, verified: make([]atomic.Bool, len(stores))}
	for _, store := range stores {
		s.stores = append(s.stores, store)
	}
	return s
}

// Identity names the databases. It is empty until one has been used.
func (s *Stripes) Identity() string {
	if list := s.list.Load(); list != nil {
		return *list
	}
	return ""
}

// Any calls use on one database after another until it succeeds, starting with
// the last that did. The failures that a success covers up go to passedOver.
func (s *Stripes) Any(ctx context.Context, passedOver func(error), use func(ctx context.Context, stripe int) error) error {
	if err := s.establish(ctx, passedOver); err != nil {
		return err
	}
	var errs []error
	first := int(s.preferred.Load())
	for n := range s.stores {
		i := (first + n) % len(s.stores)
		err := s.on(ctx, i, use)
		if err == nil {
			s.preferred.Store(int32(i))
			for _, err := range errs {
				passedOver(err)
			}
			return nil
		}
		errs = append(errs, err)
	}
	// While one database may yet answer, the failure is not final.
	if passing := slices.DeleteFunc(slices.Clone(errs), isWrong); len(passing) > 0 {
		errs = passing
	}
	return errors.Join(errs...)
}

// All calls use on every database.
func (s *Stripes) All(ctx context.Context, use func(ctx context.Context, stripe int) error) error {
	if err := s.establish(ctx, func(error) {}); err != nil {
		return err
	}
	var errs []error
	for i := range s.stores {
		errs = append(errs, s.on(ctx, i, use))
	}
	return errors.Join(errs...)
}

func isWrong(err error) bool { return errors.Is(err, ErrWrong) }

func (s *Stripes) on(ctx context.Context, i int, use func(context.Context, int) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if !s.verified[i].Load() {
		err = s.verify(ctx, i, s.Identity())
	}
	if err == nil {
		err = use(ctx, i)
	}
	if err != nil && len(s.stores) > 1 {
		return fmt.Errorf("stripe %d: %w", i, err)
	}
	return err
}

// verify checks a database against a list that is known to be ready, and marks it so.
func (s *Stripes) verify(ctx context.Context, i int, list string) error {
	found := s.read(ctx, i)
	if found.err != nil {
		return found.err
	}
	if found.list != list {
		return Wrong("database %d is not the one that the others recorded as stripe %d; %s, and restore a lost one from its backup",
			i, i, stripesRemedy)
	}
	if !found.ready {
		if _, err := s.stores[i].Record(ctx, s.listKey+"/ready", list); err != nil {
			return err
		}
	}
	s.verified[i].Store(true)
	return nil
}

// records is what one database says.
type records struct {
	id, list string
	ready    bool
	err      error
}

func (s *Stripes) read(ctx context.Context, i int) (r records) {
	record := func(key, value string) (recorded string) {
		if r.err == nil {
			recorded, r.err = s.stores[i].Record(ctx, key, value)
		}
		return recorded
	}
	r.id = record("id", rand.Text())
	r.ready = record(s.listKey+"/ready", "") != ""
	r.list = record(s.listKey, "")
	if ids := strings.Split(r.list, ","); r.err == nil && r.list != "" && (len(ids) != len(s.stores) || ids[i] != r.id) {
		r.err = Wrong("database %d of %d was set up as stripe %d of %d; %s",
			i, len(s.stores), slices.Index(ids, r.id), len(ids), stripesRemedy)
	}
	return r
}

// onAll runs f for all databases at once, so that one that hangs costs one timeout.
func (s *Stripes) onAll(ctx context.Context, f func(context.Context, int)) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	var wg sync.WaitGroup
	for i := range s.stores {
		wg.Go(func() { f(ctx, i) })
	}
	wg.Wait()
}

// establish learns the list from a ready database, or else records it in all of them.
func (s *Stripes) establish(ctx context.Context, passedOver func(error)) (err error) {
	if s.list.Load() != nil {
		return nil
	}
	found, errs := make([]records, len(s.stores)), make([]error, len(s.stores))
	s.onAll(ctx, func(ctx context.Context, i int) {
		found[i] = s.read(ctx, i)
		errs[i] = found[i].err
	})
	if i := slices.IndexFunc(errs, isWrong); i >= 0 {
		return errs[i]
	}
	var list string
	if i := slices.IndexFunc(found, func(r records) bool { return r.ready && r.err == nil }); i >= 0 {
		list = found[i].list
		s.preferred.Store(int32(i))
	} else if err = errors.Join(errs...); err != nil {
		return err // the first use needs every database
	} else if list, err = s.recordList(ctx, found); err != nil {
		return err
	}
	s.onAll(ctx, func(ctx context.Context, i int) {
		if errs[i] == nil {
			errs[i] = s.verify(ctx, i, list)
		}
	})
	if i := slices.IndexFunc(errs, isWrong); i >= 0 {
		return errs[i]
	}
	for i, err := range errs {
		if err != nil && len(s.stores) > 1 {
			passedOver(fmt.Errorf("stripe %d: %w", i, err))
		}
	}
	s.list.Store(&list)
	return nil
}

func (s *Stripes) recordList(ctx context.Context, found []records) (string, error) {
	var ids []string
	for i, r := range found {
		if first := slices.Index(ids, r.id); first >= 0 {
			return "", Wrong("stripes %d and %d are the same database, or copies of one; give each stripe a database of its own", first, i)
		}
		ids = append(ids, r.id)
	}
	list := strings.Join(ids, ",")
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for _, store := range s.stores {
		if err := Agree(ctx, store, s.listKey, list, stripesRemedy); err != nil {
			return "", err
		}
	}
	return list, nil
}
