package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/shard/config"
)

type counterRow struct {
	Tag    string `json:"tag"`
	Stripe int    `json:"stripe"`
	MaxID  int64  `json:"max_id,string"`
	Step   int64  `json:"step"`
}

func (c *cli) segmentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "segment",
		Short:   "List the segment counters, or skip one ahead",
		Example: "  shardgene segment list\n  shardgene segment skip short_url 1000000",
		Args:    cobra.NoArgs,
		RunE:    c.runSegment,
	}
	skip := &cobra.Command{
		Use:   "skip TAG N",
		Short: "Move a counter ahead by N",
		Long: "Move a counter ahead by N on every stripe. This cannot be undone.\n" +
			"Running processes first use up the ids that they have buffered.",
		Example: "  shardgene segment skip short_url 1000000",
		Args:    cobra.ExactArgs(2),
		RunE:    c.runSegment,
	}
	skip.Flags().Bool("create", false, "make the counter if it does not exist")
	cmd.AddCommand(skip)
	addSubcommand(cmd, "list", "List the counters with their max_id and step",
		"  shardgene segment list --json", cobra.NoArgs, c.runSegment)
	return cmd
}

// runSegment skips the counter that args names, or else lists all counters.
func (c *cli) runSegment(cmd *cobra.Command, args []string) error {
	_, stores, err := openOnConfig(c, (*config.File).OpenStores)
	if err != nil {
		return err
	}
	if len(stores.SQL) == 0 {
		return errors.New("the config has no store for counters; add stores.sql")
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), databaseTimeout)
	defer cancel()
	if len(args) == 0 {
		return c.listCounters(ctx, stores, "")
	}
	create, _ := cmd.Flags().GetBool("create")
	return c.skipCounter(ctx, stores, args[0], args[1], create)
}

// readCounters reads the counter with the tag only, or all counters if that is empty. It returns what it could
// read, and the errors of the stripes that are down.
func readCounters(ctx context.Context, stores *config.StoreSet, only string) (rows []counterRow, failures error) {
	for stripe, store := range stores.SQL {
		tags, err := store.Tags(ctx)
		for _, tag := range slices.DeleteFunc(tags, func(tag string) bool { return only != "" && tag != only }) {
			var row segment.Row
			if row, err = store.ReadCounter(ctx, tag); err != nil {
				break
			}
			rows = append(rows, counterRow{tag, stripe, row.Max, row.Step})
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("store %d: %w", stripe, err))
		}
	}
	return rows, failures
}

func (c *cli) listCounters(ctx context.Context, stores *config.StoreSet, only string) error {
	rows, failures := readCounters(ctx, stores, only)
	if c.json {
		return cmp.Or(emitAll(c, rows, nil), failures)
	}
	lines := [][]string{{"tag", "stripe", "max_id", "step"}}
	for _, row := range rows {
		lines = append(lines, []string{row.Tag, fmt.Sprint(row.Stripe), fmt.Sprint(row.MaxID), fmt.Sprint(row.Step)})
	}
	c.table("", lines...)
	return failures
}

func (c *cli) skipCounter(ctx context.Context, stores *config.StoreSet, tag, amount string, create bool) error {
	n, err := strconv.ParseInt(amount, 10, 64)
	if err != nil {
		return fmt.Errorf("cannot skip by %.40q; give a whole number", amount)
	}
	// A mistyped tag would leave the real counter where it is, and look like success.
	if existing, err := readCounters(ctx, stores, tag); err != nil {
		return err
	} else if len(existing) == 0 && !create {
		return fmt.Errorf("there is no counter %q; see shardgene segment list, or add --create", tag)
	}
	cfg := stores.CountersConfig()
	cfg.Logger = c.logger()
	counters, err := segment.New(cfg)
	if err != nil {
		return err
	}
	defer counters.Close()
	counter, err := counters.Counter(tag)
	if err != nil {
		return err
	}
	if err := counter.Skip(ctx, n); err != nil {
		return err
	}
	return c.listCounters(ctx, stores, tag)
}
