package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/shard/doctor"
)

func (c *cli) doctorCommand() *cobra.Command {
	var opts doctor.Options
	var strict bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Examine the shards and stores, and say what to do",
		Long: "Check that every database answers, the catalog against the config, schema drift, misplaced rows, rows per\n" +
			"shard, look-up indexes, leases, clocks, counters and the store's replication. It repairs nothing without --mend,\n" +
			"and exits with 1 on a failure.",
		Example: "  shardgene doctor\n  shardgene doctor --quick --strict --json",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&opts.SkipRows, "quick", false, "skip the scan of every row")
	cmd.Flags().BoolVar(&opts.Mend, "mend", false, "make the look-up indexes agree with the rows")
	cmd.MarkFlagsMutuallyExclusive("quick", "mend")
	cmd.Flags().BoolVar(&strict, "strict", false, "exit with 1 on a warning too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		file, err := c.config()
		if err != nil {
			return err
		}
		bar := c.progress("scanning rows", -1, false)
		opts.Progress = func(rows int) { _ = bar.Add(rows) }
		findings := doctor.Run(cmd.Context(), file, opts)
		_ = bar.Finish()
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		if err := emitAll(c, findings, c.showFinding); err != nil {
			return err
		}
		counts := map[doctor.Level]int{}
		for _, f := range findings {
			counts[f.Level]++
		}
		summary := fmt.Sprintf("failures: %d, warnings: %d", counts[doctor.LevelFailure], counts[doctor.LevelWarning])
		if counts[doctor.LevelFailure] > 0 || (strict && counts[doctor.LevelWarning] > 0) {
			return errors.New(summary)
		}
		c.remark(summary)
		return nil
	}
	return cmd
}

func (c *cli) showFinding(f doctor.Finding) {
	c.printf("%-8s %-12s %-9s %s\n", f.Level, f.Check, escape(f.Subject), escape(f.Message))
	if f.Remedy != "" {
		c.printf("%31s -> %s\n", "", f.Remedy)
	}
}
