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
	addSubcommand(cmd, "list", "Show each range of machine ids with its store",
		"  shardgene machines list --json", cobra.NoArgs, c.runMachines)
	release := addSubcommand(cmd, "release STORE", "Free the ids of a store that no instance uses any more",
		"  shardgene machines release home-K3TQ7A", cobra.ExactArgs(1), c.runMachines)
	release.Long = release.Short + ". It takes about 100 s, and can be run again after a kill."
	return cmd
}

// runMachines releases the ids of the store that args names, if any, and then lists the ranges.
func (c *cli) runMachines(cmd *cobra.Command, args []string) error {
	_, cluster, err := c.cluster()
	if err != nil {
		return err
	}
	if len(args) > 0 {
		c.announce("waiting about 100 s, until the store's last leases have ended")
		if err := cluster.ReleaseMachines(cmd.Context(), args[0]); err != nil {
			return err
		}
	}
	ranges, err := cluster.Machines(cmd.Context())
	if len(ranges) == 0 && err == nil {
		c.remark("No store has claimed a machine id.")
	}
	return errors.Join(err, emitAll(c, ranges, func(r shard.MachineRange) {
		line := fmt.Sprintf("%d to %d  %s", r.First, r.Last, r.Store)
		if r.Releasing {
			line += "  being released"
		}
		c.printf("%s\n", escape(line))
	}))
}
