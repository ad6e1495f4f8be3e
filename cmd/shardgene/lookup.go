package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/lookup"
)

// namedIndex is a look-up index with its names.
type namedIndex struct {
	*lookup.Index
	table, column string
}

func (i namedIndex) String() string { return i.table + "." + i.column }

func (c *cli) lookupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "lookup",
		Short:   "Build, show and drop the look-up indexes",
		Long:    "Build, show and drop the indexes of the columns under lookups in the config. All of it may run while the shop takes orders.",
		Example: "  shardgene lookup build payments.provider_ref\n  shardgene lookup status",
		Args:    cobra.NoArgs,
		RunE:    showHelp,
	}
	addSubcommand(cmd, "build [TABLE.COLUMN...]", "Index the rows that are there, or go on with that; by default for all look-up columns",
		"  shardgene lookup build payments.provider_ref", cobra.ArbitraryArgs, c.runLookup)
	addSubcommand(cmd, "status [TABLE.COLUMN...]", "Tell whether each index is absent, building, ready or dropping",
		"  shardgene lookup status --json", cobra.ArbitraryArgs, c.runLookup)
	addSubcommand(cmd, "drop TABLE.COLUMN...",
		"Remove an index; once the column is out of lookups too, its values are unique only within each shard",
		"  shardgene lookup drop payments.phone", cobra.MinimumNArgs(1), c.runLookup)
	return cmd
}

// runLookup runs a subcommand on each of the named indexes, until one fails.
func (c *cli) runLookup(cmd *cobra.Command, names []string) error {
	indexes, err := c.openLookups(names)
	for i := 0; i < len(indexes) && err == nil; i++ {
		switch ctx, index := cmd.Context(), indexes[i]; cmd.Name() {
		case "build":
			err = c.buildLookup(ctx, index)
		case "status":
			err = c.showLookup(ctx, index, nil)
		case "drop":
			c.announce("dropping " + index.String() + ", once no instance reads it any more")
			if err = index.Drop(ctx); err == nil {
				err = c.showLookup(ctx, index, nil)
			}
		}
	}
	return err
}

// announce explains a long wait before it begins, if standard error is a terminal.
func (c *cli) announce(message string) {
	if isTerminal(c.stderr) {
		c.complain(message)
	}
}

func lookupNames(file *config.File) (names []string) {
	for _, table := range file.Tables {
		for _, column := range table.Lookups {
			names = append(names, table.Name+"."+column)
		}
	}
	return names
}

// openLookups opens the named indexes, or all that the config lists if names is empty. A name is TABLE.COLUMN,
// or just COLUMN if only one table lists it.
func (c *cli) openLookups(names []string) ([]namedIndex, error) {
	file, err := c.config()
	if err != nil {
		return nil, err
	}
	listed := lookupNames(file)
	if len(names) == 0 {
		names = listed
	}
	if len(names) == 0 {
		return nil, errors.New("the config has no look-up columns; list them under a table's lookups")
	}
	db, _, err := c.openCluster(file, nil)
	if err != nil {
		return nil, err
	}
	var indexes []namedIndex
	for _, name := range names {
		meant := slices.DeleteFunc(slices.Clone(listed), func(full string) bool { return !strings.HasSuffix(full, "."+name) })
		if len(meant) == 1 {
			name = meant[0]
		}
		table, column, ok := strings.Cut(name, ".")
		if !ok {
			return nil, fmt.Errorf("%.64q names no single look-up column; use one of %q", name, listed)
		}
		index, err := lookup.Open(db, table, column)
		if err != nil {
			return nil, err
		}
		indexes = append(indexes, namedIndex{index, table, column})
	}
	return indexes, nil
}

func (c *cli) buildLookup(ctx context.Context, index namedIndex) error {
	c.announce("building " + index.String() + ", once every instance keeps it")
	bar := c.progress("scanning rows", -1, false)
	report, err := index.Build(ctx, lookup.Options{Progress: func(rows int) { _ = bar.Add(rows) }})
	_ = bar.Finish()
	if err != nil && !errors.Is(err, lookup.ErrDuplicates) {
		return fmt.Errorf("%s: %w", index, err)
	}
	return errors.Join(c.showLookup(ctx, index, &report), err)
}

// showLookup writes an index's status. report is nil if nothing was built.
func (c *cli) showLookup(ctx context.Context, index namedIndex, report *lookup.Report) error {
	status, err := index.Status(ctx)
	if err != nil {
		return err
	}
	result := struct {
		Table  string `json:"table"`
		Column string `json:"column"`
		lookup.Status
		*lookup.Report
	}{index.table, index.column, status, report}
	return emit(c, result, func() {
		c.printf("%s  %s", escape(index.String()), status.State)
		if status.Unique {
			c.printf(", unique")
		}
		if report == nil {
			c.printf("\n")
			return
		}
		c.printf(", %d rows scanned\n", report.Rows)
		for _, d := range report.Duplicates {
			c.printf("  duplicate on %s and %s: %s\n", d.Shards[0], d.Shards[1], escape(d.Value))
		}
	})
}
