package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/cmd/shardgene/internal/lookup"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type fetched struct {
	Number orderno.ID   `json:"number"`
	Shard  string       `json:"shard"`
	Rows   []lookup.Row `json:"rows"`
}

func (c *cli) getCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get [NUMBER...]",
		Short:   "Show the row that has a number, and its children",
		Long:    "Show the row that has a number, and the rows that descend from it, from that one shard.\nSoft-deleted rows are shown too.",
		Example: "  shardgene get " + sampleNumber + "\n  shardgene get --json --file complaints.csv --column 订单号",
	}
	src := addSourceFlags(cmd, true)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, cluster, err := c.cluster()
		if err != nil {
			return err
		}
		src.wantNumbers(file)
		ctx := cmd.Context()
		return src.eachNumber(ctx, c, args, orderno.Layout(file.Layout), func(id orderno.ID, _ orderno.Parts) (err error) {
			ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
			defer cancel()
			found := fetched{Number: id, Shard: "any shard"}
			look := func(_ context.Context, place shard.Place) error {
				rows, err := lookup.Family(place, file.Tables, id)
				if len(rows) > 0 || id >= file.OldBelow {
					found.Shard, found.Rows = place.Shard, append(found.Rows, rows...)
				}
				return err
			}
			var place shard.Place
			if id < file.OldBelow {
				err = cluster.Each(ctx, look)
			} else if place, err = cluster.ByNumber(ctx, id); err == nil {
				err = look(ctx, place)
			}
			if err != nil {
				return err
			}
			if len(found.Rows) == 0 {
				return fmt.Errorf("no row on %s has the number %s; check it for a typing error", found.Shard, id)
			}
			return emit(c, found, func() { c.showRows(found) })
		})
	}
	return cmd
}

func (c *cli) showRows(found fetched) {
	for _, row := range found.Rows {
		c.printf("%s on %s\n", escape(row.Table), found.Shard)
		var lines [][]string
		for _, cell := range row.Cells {
			lines = append(lines, []string{cell.Name, cell.String()})
		}
		c.table("  ", lines...)
	}
}
