package witness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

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

// witnesses returns the databases that record the member's beats: home, and those that follow it in the config. A snapshot or
// a failover takes a whole server back, so it first takes one from each further server.
func (s *survey) witnesses(m *Member, p *page) (all []*Member) {
	at := max(slices.Index(s.databases, m), 0)
	ring := slices.Concat(s.databases[at:], s.databases[:at])
	identities, servers := []string{p.Identity}, []string{p.Server()}
	add := func(other *Member, onNewServer bool) {
		theirs := s.pages[other]
		switch {
		case len(all) > neighbours || other == m || slices.Contains(all, other):
		case theirs == nil:
			all = append(all, other)
		case !slices.Contains(identities, theirs.Identity) && (!onNewServer || !slices.Contains(servers, theirs.Server())):
			all, identities, servers = append(all, other), append(identities, theirs.Identity), append(servers, theirs.Server())
		}
	}
	add(s.databases[0], false)
	for _, onNewServer := range []bool{true, false} {
		for _, other := range ring {
			add(other, onNewServer)
		}
	}
	return all
}

// label names a member without its record. Home's has its server too, since two services may each have a home.
func (s *survey) label(m *Member, p *page) string {
	if m == s.databases[0] || p.Database == "" {
		return m.Name + "/" + p.Identity
	}
	return m.Name + "/" + p.Database
}

// original returns another database that has the page's id, if the page's is only a copy of that.
func (s *survey) original(m *Member, p *page) *Member {
	wasHere := func(p *page) bool { return strings.HasPrefix(p.Place, p.Identity+"/") }
	for _, other := range s.members {
		theirs := s.pages[other]
		if p.ID == "" || theirs == nil || theirs.ID != p.ID || theirs.Identity == p.Identity || theirs.ReadOnly || wasHere(p) {
			continue
		}
		if wasHere(theirs) || slices.Index(s.members, other) < slices.Index(s.members, m) {
			return other
		}
	}
	return nil
}

// record returns the page's record. That is empty for a new shard which began as a copy of another.
func (s *survey) record(m *Member, p *page) history.Record {
	isNamed := func(other *Member) bool { return slices.Contains(p.Names, other.Name) }
	if original := s.original(m, p); original != nil && isNamed(original) && !slices.ContainsFunc(append(s.twins(p), m), isNamed) {
		return history.Record{}
	}
	return p.Record
}

// loss returns the greatest loss that any database's sighting proves, and the id under which it was seen.
func (s *survey) loss(m *Member, p *page) (loss history.Loss, id string) {
	if p.Closed {
		return loss, ""
	}
	record, twins := s.record(m, p), append(s.twins(p), m)
	// A database that has got its history back may still be loading. Home has also lost the look-up entries since its refusal.
	// But if its beats have gone on, then it was only a copy that someone has refused.
	mustWait := p.Place != p.Where || (slices.Contains(twins, s.databases[0]) && p.Stale(p.Now))
	weigh := func(seenID string, seen history.Sighting) {
		proved, lost := record.Lacks(seen.Beat)
		if !lost && seen.Refused && mustWait && seen.At > record.Accepted.At && !record.Passed(seen.Beat) {
			proved, lost = history.Loss{At: seen.At, From: record.Beat.Time, To: seen.Time, Regained: true}, true
		}
		if lost && cmp.Or(cmp.Compare(proved.At, loss.At), cmp.Compare(proved.Skip, loss.Skip)) > 0 {
			loss, id = proved, seenID
		}
	}
	for _, witness := range s.databases {
		theirs := s.pages[witness]
		switch {
		case theirs == nil || slices.Contains(twins, witness):
		case record.ID != "":
			weigh(record.ID, theirs.Seen[record.ID])
		default:
			for seenID, seen := range theirs.Seen {
				if slices.ContainsFunc(twins, func(twin *Member) bool { return slices.Contains(seen.Labels, s.label(twin, p)) }) {
					weigh(seenID, seen)
				}
			}
		}
	}
	return loss, id
}

// judge returns the verdict on a member's page.
func (s *survey) judge(m *Member, p *page) verdict {
	refuse := func(loss history.Loss, format string, args ...any) verdict {
		return verdict{loss: loss, err: fault.Unavailable(m.Name, fmt.Errorf(format, args...))}
	}
	loss, _ := s.loss(m, p)
	switch {
	case p.Loading:
		return refuse(history.Loss{}, "a restore into it has not finished; wait for that, or run shardgene backup restore again")
	case loss.At != 0 && p.ReadOnly && p.Place == p.Where:
		v := refuse(history.Loss{}, "its server has become read-only, and another has gone on; point its DSN at the primary")
		v.demoted = true
		return v
	case loss.At != 0:
		return refuse(loss, "%w: %s; once all that can be had of it is restored, run shardgene backup accept %s",
			fault.ErrRewound, Describe(loss), m.Name)
	case s.lacksWitness(m, p):
		v := refuse(history.Loss{}, "it was restarted or restored, and no other database is up to tell which; "+
			"start one, or run shardgene backup accept %s", m.Name)
		v.unwitnessed = true
		return v
	}
	return verdict{}
}

func (p *page) mayBeRestored() bool { return p.ID != "" && p.Place != p.Where && p.Stale(p.Now) }

// lacksWitness reports whether the database may have been restored, while the only witnesses that could tell have never answered.
func (s *survey) lacksWitness(m *Member, p *page) (lacks bool) {
	if m.Name == StoreName || !p.mayBeRestored() {
		return false
	}
	for _, w := range s.witnesses(m, p) {
		switch theirs := s.pages[w]; {
		case theirs == nil:
			lacks = true
		case theirs.Server() != p.Server() || !theirs.mayBeRestored():
			return false
		}
	}
	return lacks
}

// Describe says what was lost.
func Describe(loss history.Loss) string {
	at := func(milli int64) string { return time.UnixMilli(milli).UTC().Format(time.DateTime) + " UTC" }
	switch {
	case loss.Regained:
		return "it had lost history, and seems to have got that back"
	case loss.From == 0:
		return "it has lost everything up to " + at(loss.To) + " or later"
	}
	return fmt.Sprintf("it has lost what it stored from %s to %s or later", at(loss.From), at(loss.To))
}
