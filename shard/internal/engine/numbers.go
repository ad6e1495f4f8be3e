package engine

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Number is a new number.
type Number struct {
	ID orderno.ID
	// Text is set if its column is text.
	Text string
}

// Issue returns a number with that gene and tag for a column of a new row.
func (e *Engine) Issue(ctx context.Context, t *table.Table, column *table.Column, gene, tag int) (Number, error) {
	if e.Config.Generator == nil {
		return Number{}, fault.Refuse(fault.ErrInvalidConfig, t.Name, column.Name+" is zero, and the cluster has no Generator",
			"set Config.Generator, or leave out Config.Layout for numbers that are leased from home")
	}
	var id [1]orderno.ID
	var text string
	err := e.Config.Generator.Fill(ctx, gene, tag, id[:])
	if err == nil && column.Text {
		text, err = e.Schema.NumberText(t, column, id[0])
	}
	if err != nil {
		return Number{}, fmt.Errorf("shard: table %q: no number for %s: %w", t.Name, column.Name, err)
	}
	return Number{id[0], text}, nil
}
