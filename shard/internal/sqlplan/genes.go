package sqlplan

import (
	"iter"
	"math/bits"
)

// Genes is a set of genes. The zero value is empty, and a set of genes below
// 64 needs no memory of its own.
type Genes struct {
	// Any makes it the set of all genes.
	Any  bool
	low  uint64
	high []uint64
}

// Add puts a gene into the set.
func (s *Genes) Add(gene int) { s.setBits(gene/64, 1<<(gene%64)) }

func (s *Genes) setBits(index int, mask uint64) {
	if index == 0 {
		s.low |= mask
		return
	}
	if missing := index - len(s.high); missing > 0 {
		s.high = append(s.high, make([]uint64, missing)...)
	}
	s.high[index-1] |= mask
}

func (s *Genes) word(index int) uint64 {
	switch {
	case index == 0:
		return s.low
	case index <= len(s.high):
		return s.high[index-1]
	}
	return 0
}

// Has tells whether the gene was added.
func (s *Genes) Has(gene int) bool { return s.word(gene/64)>>(gene%64)&1 == 1 }

// Unite adds the genes of other.
func (s *Genes) Unite(other Genes) {
	s.Any = s.Any || other.Any
	for i := len(other.high); i >= 0; i-- {
		s.setBits(i, other.word(i))
	}
}

func (s *Genes) intersect(other Genes) {
	switch {
	case other.Any:
	case s.Any:
		*s = other
	default:
		s.low &= other.low
		for i := range s.high {
			s.high[i] &= other.word(i + 1)
		}
	}
}

// All yields the genes that were added, in order. It ignores Any.
func (s Genes) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range len(s.high) + 1 {
			for w := s.word(i); w != 0; w &= w - 1 {
				if !yield(i*64 + bits.TrailingZeros64(w)) {
					return
				}
			}
		}
	}
}

// Within tells that the set has no gene but this one.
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
	// OldGene means that the value is a number whose bits tell nothing.
	OldGene = -3
)

// GeneFunc returns the gene of the rows in which a column equals a value.
type GeneFunc func(*Column, Value) int

// Genes returns the genes that rows satisfying c can have. old gives those of a column's old numbers.
func (c *Cond) Genes(geneOf GeneFunc, old func(*Column) Genes) Genes {
	if c == nil {
		return Genes{Any: true}
	}
	set := Genes{Any: c.op == opAnd}
	for _, v := range c.values {
		switch gene := geneOf(c.column.Column, v); gene {
		case AnyGene:
			return Genes{Any: true}
		case OldGene:
			set.Unite(old(c.column.Column))
		case NoGene:
		default:
			set.Add(gene)
		}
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
