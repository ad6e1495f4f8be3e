// Package skew measures how evenly user ids spread over genes and shards, by modulo and by hash.
package skew

import (
	"fmt"
	"math"
	"slices"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/router"
)

const (
	// With fewer ids per gene, chance hides all but a gross skew.
	enoughPerGene = 30
	// A gene may be this far above the mean, or as far as chance explains, and still count as even.
	slack, sigmas = 0.1, 4.5
)

// Spread is one rule's histogram.
type Spread struct {
	Genes  []int64 `json:"genes"`
	Shards []int64 `json:"shards"`
	// BusiestGene and BusiestShard are multiples of the mean.
	BusiestGene  float64 `json:"busiest_gene"`
	BusiestShard float64 `json:"busiest_shard"`
	Even         bool    `json:"even"`
}

// Report is the result for a list of ids.
type Report struct {
	IDs        int64    `json:"ids"`
	ShardNames []string `json:"shard_names"`
	// Modulo is nil for string ids.
	Modulo *Spread `json:"modulo"`
	Hash   *Spread `json:"hash"`
	// Choice is "modulo", "hash", or empty if the ids are inconclusive.
	Choice string `json:"choice"`
	Advice string `json:"advice"`
}

// Tally counts ids in constant memory.
type Tally struct {
	plain, hashed orderno.Layout
	modulo, hash  []int64
	ids, texts    int64
}

// NewTally counts over the layout's genes, whatever its HashKeys.
func NewTally(layout orderno.Layout) *Tally {
	genes := layout.Capacity().Genes
	t := &Tally{plain: layout, hashed: layout, modulo: make([]int64, genes), hash: make([]int64, genes)}
	t.plain.HashKeys, t.hashed.HashKeys = false, true
	return t
}

// Add counts an integer id.
func (t *Tally) Add(id int64) error {
	gene, err := t.plain.KeyGene(id)
	if err != nil {
		return err
	}
	t.modulo[gene]++
	gene, err = t.hashed.KeyGene(id)
	t.hash[gene]++
	t.ids++
	return err
}

// AddText counts a string id.
func (t *Tally) AddText(id string) error {
	gene, err := t.hashed.StringKeyGene(id)
	t.hash[gene]++
	t.ids, t.texts = t.ids+1, t.texts+1
	return err
}

// Report returns the histograms and the advice. At least one id must have been added.
func (t *Tally) Report(shards []string, destinations []router.Destination) Report {
	r := Report{IDs: t.ids, ShardNames: shards, Hash: t.spread(t.hash, len(shards), destinations)}
	if t.texts > 0 {
		r.Choice, r.Advice = "hash", "Set hash_keys: string ids need it."
		return r
	}
	r.Modulo = t.spread(t.modulo, len(shards), destinations)
	switch enough := int64(enoughPerGene * len(t.hash)); {
	case !r.Modulo.Even && r.Hash.Even:
		r.Choice, r.Advice = "hash", fmt.Sprintf(
			"Set hash_keys: by modulo the busiest gene gets %.1f times its share, since the ids' low bits follow a pattern.", r.Modulo.BusiestGene)
	case t.ids < enough:
		r.Advice = fmt.Sprintf("These are too few ids to tell; give at least %d.", enough)
	case r.Modulo.Even:
		r.Choice, r.Advice = "modulo",
			"Modulo spreads these ids evenly, so hash_keys is not needed, unless later ids will be Snowflake ids or strings."
	default:
		r.Advice = "Neither rule is even, so a few ids occur very often. " +
			"List each user once to judge the rule; heavy users need shards with fewer genes."
	}
	return r
}

func (t *Tally) spread(genes []int64, shards int, destinations []router.Destination) *Spread {
	s := &Spread{Genes: genes, Shards: make([]int64, shards)}
	for gene, count := range genes {
		s.Shards[destinations[gene].Index] += count
	}
	mean, most := float64(t.ids)/float64(len(genes)), float64(slices.Max(genes))
	s.BusiestGene = most / mean
	s.BusiestShard = float64(slices.Max(s.Shards)) * float64(shards) / float64(t.ids)
	s.Even = most <= mean+max(slack*mean, sigmas*math.Sqrt(mean)+1)
	return s
}
