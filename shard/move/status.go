package move

import (
	"context"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// Phase is how far an unfinished move has come.
type Phase string

// The phases.
const (
	// PhaseInProgress can be run to its end, or aborted.
	PhaseInProgress Phase = "copying"
	// PhaseAbandoned has left a mark or rows on the target alone. Run and Abort both clear that.
	PhaseAbandoned Phase = "abandoned"
	// PhaseUnannounced was handed over, and the target has yet to be told.
	PhaseUnannounced Phase = "handed over"
	// PhaseUnpruned is complete, but for the source's old rows.
	PhaseUnpruned Phase = "unpruned"
)

// Pending is a move that has left something to do.
type Pending struct {
	Move
	Phase Phase `json:"phase"`

	id string
}

// Status is the catalog's present state.
type Status struct {
	// Owners gives each gene's shard.
	Owners  []string  `json:"owners"`
	Pending []Pending `json:"pending"`
}

// Status needs every shard to be up.
func (m *Mover) Status(ctx context.Context) (Status, error) {
	if err := m.read(ctx, m.shards...); err != nil {
		return Status{}, err
	}
	status := Status{Owners: make([]string, m.layout.Capacity().Genes), Pending: m.pending()}
	for _, s := range m.shards {
		for gene := range s.genes {
			if s.owns(gene) {
				status.Owners[gene] = s.Name
			}
		}
	}
	for gene := range status.Owners {
		for _, p := range status.Pending {
			if p.Phase == PhaseUnannounced && slices.Contains(p.Genes, gene) {
				status.Owners[gene] = p.To
			}
		}
		if status.Owners[gene] == "" {
			return status, refuse("no listed shard owns gene %d; list every shard in the config, and run shardgene doctor", gene)
		}
	}
	return status, nil
}

// pending goes by what was last read. It leaves out what only an unread shard could tell.
func (m *Mover) pending() (all []Pending) {
	for _, s := range m.shards {
		for _, gene := range slices.Sorted(maps.Keys(s.genes)) {
			g := s.genes[gene]
			if g.State == catalog.Steady {
				continue
			}
			var theirs catalog.Gene
			if peer, err := m.shardNamed(g.Peer); err == nil {
				theirs = peer.genes[gene]
			}
			p := Pending{Move: Move{From: s.Name, To: g.Peer}, id: g.Move}
			switch same := theirs.Move == g.Move; {
			case g.State == catalog.Copying:
				p.Phase = PhaseInProgress
			case g.State == catalog.Gone && same && theirs.State == catalog.Incoming:
				p.Phase = PhaseUnannounced
			case g.State == catalog.Gone:
				p.Phase = PhaseUnpruned
			case g.State == catalog.Incoming && theirs.Owner != "" && (!same || (theirs.Owner == g.Peer && theirs.State == catalog.Steady)):
				p.From, p.To, p.Phase = g.Peer, s.Name, PhaseAbandoned
			default:
				continue
			}
			i := slices.IndexFunc(all, func(other Pending) bool { return other.id == p.id && other.Phase == p.Phase })
			if i < 0 {
				i, all = len(all), append(all, p)
			}
			all[i].Genes = append(all[i].Genes, gene)
		}
	}
	return all
}
