package sqlplan

import (
	"iter"
	"math/bits"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// Genes is a set of genes. The zero value is empty. A set whose genes all fit in one 64-bit word does not allocate.
type Genes struct {
	// Any makes it the set of all genes.
	Any bool
	// Gene g is bit g%64 of word g/64. While just one word is in use, words is nil, and the field only holds
	// the word number index.
	index int32
	only  uint64
	words []uint64
}

// Add puts a gene into the set.
func (s *Genes) Add(gene int) { s.setBits(gene/64, 1<<(gene%64)) }

func (s *Genes) setBits(index int, mask uint64) {
	if s.words == nil && (s.only == 0 || index == int(s.index)) {
		s.index, s.only = int32(index), s.only|mask
		return
	}
	if s.words == nil {
		s.words = make([]uint64, max(index, int(s.index))+1)
		s.words[s.index] = s.only
	}
	if missing := index + 1 - len(s.words); missing > 0 {
		s.words = append(s.words, make([]uint64, missing)...)
	}
	s.words[index] |= mask
}

func (s *Genes) word(index int) uint64 {
	switch {
	case s.words == nil && index == int(s.index):
		return s.only
	case index < len(s.words):
		return s.words[index]
	}
	return 0
}

// span returns the range of word indexes that may hold a gene.
func (s *Genes) span() (from, to int) {
	if s.words == nil {
		return int(s.index), int(s.index) + 1
	}
	return 0, len(s.words)
}

// Has reports whether the gene was added. It ignores Any.
func (s *Genes) Has(gene int) bool { return s.word(gene/64)>>(gene%64)&1 == 1 }

// Len counts the genes that were added.
func (s *Genes) Len() (n int) {
	for i, to := s.span(); i < to; i++ {
		n += bits.OnesCount64(s.word(i))
	}
	return n
}

// Unite adds the genes of other.
func (s *Genes) Unite(other Genes) {
	s.Any = s.Any || other.Any
	for i, to := other.span(); i < to; i++ {
		if w := other.word(i); w != 0 {
			s.setBits(i, w)
		}
	}
}

func (s *Genes) intersect(other Genes) {
	switch {
	case other.Any:
	case s.Any:
		*s = other
	default:
		s.only &= other.word(int(s.index))
		for i := range s.words {
			s.words[i] &= other.word(i)
		}
	}
}

// All yields the genes that were added, in order. It ignores Any.
func (s Genes) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, to := s.span(); i < to; i++ {
			for w := s.word(i); w != 0; w &= w - 1 {
				if !yield(i*64 + bits.TrailingZeros64(w)) {
					return
				}
			}
		}
	}
}

// Within reports whether the set has no gene but this one.
func (s Genes) Within(gene int) bool {
	for g := range s.All() {
		if g != gene {
			return false
		}
	}
	return !s.Any
}

// Results of a GeneFunc that are not genes.
const (
	// NoGene means that no row can hold the value.
	NoGene = -1
	// AnyGene means that a row of any gene might match it.
	AnyGene = -2
	// OldGene means that the gene must be looked up: the value is an old number, or belongs to a look-up column.
	OldGene = -3
)

// GeneFunc returns the gene of the rows in which a column equals a value.
type GeneFunc func(*table.Column, Value) int

// Genes returns the genes that rows satisfying c can have. old returns the looked-up
// genes of a column's OldGene values.
func (c *Cond) Genes(geneOf GeneFunc, old func(*table.Column) Genes) Genes {
	if c == nil {
		return Genes{Any: true}
	}
	set := Genes{Any: c.op == opAnd}
	var hasOld bool
	for _, v := range c.values {
		for i := range v.More + 1 {
			switch gene := geneOf(c.column.Column, v.member(i)); gene {
			case AnyGene:
				return Genes{Any: true}
			case OldGene:
				hasOld = true
			case NoGene:
			default:
				set.Add(gene)
			}
		}
	}
	if hasOld {
		set.Unite(old(c.column.Column))
	}
	for _, operand := range c.operands {
		if c.op == opAnd {
			set.intersect(operand.Genes(geneOf, old))
		} else {
			set.Unite(operand.Genes(geneOf, old))
		}
	}
	return set
}
