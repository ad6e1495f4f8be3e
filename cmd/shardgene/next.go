package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/cmd/shardgene/internal/input"
	"github.com/shardgene/shardgene/internal/numbers"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
)

type issued struct {
	Number orderno.ID `json:"number"`
	User   string     `json:"user"`
	Gene   int        `json:"gene"`
	// Formatted is left out unless the number is in a format.
	Formatted string `json:"formatted,omitempty"`
}

func (c *cli) nextCommand() *cobra.Command {
	var count, tag int
	cmd := &cobra.Command{
		Use:   "next [USER_ID...]",
		Short: "Issue new order numbers for users",
		Long: "Issue new order numbers for users, under a machine id that is leased from the config's store, or else from home.\n" +
			"They never collide with the application's. No row is written.",
		Example: "  shardgene next 37\n  shardgene next --count 3 37 38\n  shardgene next --file import.csv --column user_id --json",
	}
	cmd.Flags().IntVarP(&count, "count", "n", 1, "numbers per user")
	cmd.Flags().IntVar(&tag, "tag", 0, "the code for the layout's tag bits")
	formatName := cmd.Flags().String("format", "",
		"write them as the config's `TABLE.COLUMN` has them, or as "+numbers.Decimal+" (default the config's first format)")
	addMachineFlag(cmd)
	src := addSourceFlags(cmd, true)
	src.addTextFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, stores, err := openOnConfig(c, (*config.File).OpenStores)
		if err != nil {
			return err
		}
		if count < 1 {
			return fmt.Errorf("--count is %d; it must be 1 or more", count)
		}
		formats := numbers.FormatsOf(file)
		if *formatName == "" && len(formats) > 0 {
			*formatName = formats[0].Name
		}
		format, err := formats.Named(cmp.Or(*formatName, numbers.Decimal))
		if err != nil {
			return err
		}
		gen, _, err := c.generator(cmd, file, stores, c.logger())
		if err != nil {
			return err
		}
		src.wantUsers(file)
		return src.each(cmd.Context(), c, args, func(v input.Value) error {
			user, gene, err := src.user(gen.Layout(), v)
			for i := 0; i < count && err == nil; i++ {
				var id [1]orderno.ID
				if err = gen.Fill(cmd.Context(), gene, tag, id[:]); err == nil {
					err = c.showIssued(issued{Number: id[0], User: user, Gene: gene}, format)
				}
			}
			return err
		})
	}
	return cmd
}

func (c *cli) showIssued(result issued, format numbers.Format) error {
	text, err := format.Text(result.Number)
	if err != nil {
		return err
	}
	if format.Name != numbers.Decimal {
		result.Formatted = text
	}
	return emit(c, result, func() { c.printf("%s\n", text) })
}
