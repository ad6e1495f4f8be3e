package witness

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// neighbours is the number of a database's witnesses beside home. With all of them, each record would grow with the cluster.
const neighbours = 3

// survey is what the members have said. A member's page is nil if it has never answered.
type survey struct {
	// members begins with databases, which begins with home.
	databases, members []*Member
	pages              map[*Member]*page
	errs               map[*Member]error
}

func (s *survey) answered() []*Member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *Member) bool { return s.errs[m] != nil })
}

func (s *survey) isAt(m *Member, identity string) bool {
	return identity != "" && s.pages[m] != nil && s.pages[m].Identity == identity
}

// twins returns the members that reach the page's database.
func (s *survey) twins(p *page) []*Member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *Member) bool { return !s.isAt(m, p.Identity) })
}

// witnesses returns the databases that record the member's beats: home, and those that follow it in the config.
func (s *survey) witnesses(m *Member, p *page) (all []*Member) {
	at := max(slices.Index(s.databases, m), 0)
	for _, other := range slices.Concat(s.databases[:1], s.databases[at:], s.databases[:at]) {
		isKnown := func(w *Member) bool { return w == other || (s.pages[w] != nil && s.isAt(other, s.pages[w].Identity)) }
		if len(all) <= neighbours && other != m && !s.isAt(other, p.Identity) && !slices.ContainsFunc(all, isKnown) {
			all = append(all, other)
		}
	}
	return all
}

// label names a member without its record. It has the database's name too, since two services may each have a home.
func label(m *Member, p *page) string { return m.Name + "/" + cmp.Or(p.Database, p.Identity) }

// record returns the page's record. That is empty in a copy of another of the databases, such as a new shard that began so.
func (s *survey) record(m *Member, p *page) history.Record {
	isNamed := func(other *Member) bool { return slices.Contains(p.Names, other.Name) }
	isOriginal := func(other *Member) bool { return isNamed(other) && s.pages[other] != nil && s.pages[other].ID == p.ID }
	if !isNamed(m) && !slices.ContainsFunc(s.twins(p), isNamed) && slices.ContainsFunc(s.databases, isOriginal) {
		return history.Record{}
	}
	return p.Record
}

// loss returns the greatest loss that any database's sighting proves, and the id under which it was seen.
func (s *survey) loss(m *Member, p *page) (loss history.Loss, id string) {
	record := s.record(m, p)
	weigh := func(seenID string, seen history.Sighting) {
		if proved, lost := record.Lacks(seen.Beat); lost && cmp.Or(cmp.Compare(proved.At, loss.At), cmp.Compare(proved.Skip, loss.Skip)) > 0 {
			loss, id = proved, seenID
		}
	}
	var labels []string
	for _, twin := range append(s.twins(p), m) {
		labels = append(labels, label(twin, p))
	}
	for _, witness := range s.databases {
		theirs := s.pages[witness]
		switch {
		case theirs == nil || witness == m || s.isAt(witness, p.Identity):
		case record.ID != "":
			weigh(record.ID, theirs.Seen[record.ID])
		default:
			for seenID, seen := range theirs.Seen {
				if slices.ContainsFunc(labels, func(own string) bool { return slices.Contains(seen.Labels, own) }) {
					weigh(seenID, seen)
				}
			}
		}
	}
	return loss, id
}

// judge returns the verdict on a member's page.
func (s *survey) judge(m *Member, p *page) verdict {
	refuse := func(loss history.Loss, cause error) verdict {
		return verdict{loss: loss, err: fault.Unavailable(m.Name, cause)}
	}
	loss, _ := s.loss(m, p)
	switch {
	case p.Loading:
		return refuse(history.Loss{}, errLoading)
	case loss.At != 0 && (!p.ReadOnly || m.Loss().At != 0):
		return refuse(loss, fmt.Errorf("%w: it has lost %s; restore more of it, or run shardgene backup accept %s",
			fault.ErrRewound, Span(loss), m.Name))
	case s.lacksWitness(m, p):
		return refuse(history.Loss{}, fmt.Errorf("it was restarted or restored, and no other database is up to tell which; "+
			"start one, or run shardgene backup accept %s", m.Name))
	}
	return verdict{}
}

// lacksWitness reports whether the database may have been restored, while none of its witnesses has ever answered.
func (s *survey) lacksWitness(m *Member, p *page) bool {
	if m.Name == StoreName || p.ID == "" || p.ReadOnly || p.Place == p.Where || !p.Stale(p.Now) {
		return false
	}
	witnesses := s.witnesses(m, p)
	return len(witnesses) > 0 && !slices.ContainsFunc(witnesses, func(w *Member) bool { return s.pages[w] != nil })
}
