package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/cmd/shardgene/internal/input"
	"github.com/shardgene/shardgene/orderno"
)

type issued struct {
	Number orderno.ID `json:"number"`
	User   string     `json:"user"`
	Gene   int        `json:"gene"`
}

func (c *cli) nextCommand() *cobra.Command {
	var count, tag, machine int
	cmd := &cobra.Command{
		Use:   "next [USER_ID...]",
		Short: "Issue new order numbers for users",
		Long: "Issue new order numbers for users, under a machine id that is leased from the config's store.\n" +
			"They never collide with the application's. No row is written.",
		Example: "  shardgene next 37\n  shardgene next --count 3 37 38\n  shardgene next --file import.csv --column user_id --json",
	}
	cmd.Flags().IntVarP(&count, "count", "n", 1, "numbers per user")
	cmd.Flags().IntVar(&tag, "tag", 0, "the code for the layout's tag bits")
	cmd.Flags().IntVar(&machine, "machine", 0, "a fixed machine `id` that nothing else uses, for a config without a store")
	src := addSourceFlags(cmd, true)
	src.addTextFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, stores, err := c.stores()
		if err != nil {
			return err
		}
		cfg := stores.GeneratorConfig()
		switch fixed := cmd.Flags().Changed("machine"); {
		case count < 1:
			return fmt.Errorf("--count is %d; it must be 1 or more", count)
		case fixed && cfg.Machine != nil:
			return errors.New("the config's store leases the machine ids, and a fixed one could collide with them; leave out --machine")
		case fixed:
			cfg.Machine = orderno.Fixed(machine)
		case cfg.Machine == nil:
			return errors.New("the config has no store; add stores.sql, or give --machine an id that no running generator has")
		}
		cfg.Logger = c.logger()
		gen, err := orderno.New(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		c.closers = append(c.closers, gen.Close)
		src.wantUsers(file)
		return src.each(cmd.Context(), c, args, func(v input.Value) error {
			user, gene, err := src.user(cfg.Layout, v)
			for i := 0; i < count && err == nil; i++ {
				var id [1]orderno.ID
				err = gen.Fill(cmd.Context(), gene, tag, id[:])
				if err == nil {
					err = emit(c, issued{id[0], user, gene}, func() { c.printf("%s\n", id[0]) })
				}
			}
			return err
		})
	}
	return cmd
}
