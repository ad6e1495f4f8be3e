package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/shard"
)

func (c *cli) machinesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "machines",
		Short:   "Show which store has which machine ids, and release those of a retired store",
		Example: "  shardgene machines list\n  shardgene machines release home-K3TQ7A",
		Args:    cobra.NoArgs,
		RunE:    showHelp,
	}
	cmd.AddCommand(&cobra.Command{
		Use: "list", Short: "Show each range of machine ids with its store", Example: "  shardgene machines list --json", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, cluster, err := c.cluster()
			if err != nil {
				return err
			}
			return c.showMachines(cluster.Machines(cmd.Context()))
		},
	}, &cobra.Command{
		Use: "release STORE", Short: "Free the ids of a store that no instance uses any more",
		Example: "  shardgene machines release home-K3TQ7A", Args: cobra.ExactArgs(1),
		Long: "Free the ids of a store that no instance uses any more. It takes about 100 s, and can be run again after a kill.",
		RunE: func(cmd *cobra.Command, args []string) error {
			_, cluster, err := c.cluster()
			if err != nil {
				return err
			}
			c.announce("waiting about 100 s, until the store's last leases have ended")
			if err := cluster.ReleaseMachines(cmd.Context(), args[0]); err != nil {
				return err
			}
			return c.showMachines(cluster.Machines(cmd.Context()))
		},
	})
	return cmd
}

func (c *cli) showMachines(ranges []shard.MachineRange, err error) error {
	if len(ranges) == 0 && err == nil {
		c.remark("No store has claimed a machine id.")
	}
	for _, r := range ranges {
		err = errors.Join(err, emit(c, r, func() {
			line := fmt.Sprintf("%d to %d  %s", r.First, r.Last, r.Store)
			if r.Releasing {
				line += "  being released"
			}
			c.printf("%s\n", escape(line))
		}))
	}
	return err
}
