package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/migration"
)

// scriptBytes is more than package migration takes, so that it refuses a larger file.
const scriptBytes = 16 << 20

func (c *cli) migrateCommand() *cobra.Command {
	var opts migration.Options
	cmd := &cobra.Command{
		Use:   "migrate [FILE...]",
		Short: "Create the stores' tables and the catalog, and apply files of DDL to every shard",
		Long: "Create the stores' tables and the catalog, and leave your own tables alone.\n\n" +
			"Given files of DDL, first apply those: a statement on a sharded table to every shard, under its suffix, and any other\n" +
			"at home. What was applied is recorded by the file's name, so run it again after a failure, or with every deploy.",
		Example: "  shardgene migrate\n  shardgene migrate --dry-run 007_add_note.sql\n  shardgene migrate migrations/*.sql",
	}
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "show each shard's statements, and write nothing")
	cmd.Flags().StringArrayVar(&opts.Skip, "skip", nil, "record the step `FILE:LINE:SHARD` without running it, since it was done by other means")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		file, err := c.config()
		switch {
		case err != nil:
			return err
		case len(paths) > 0:
			err = c.applyScripts(cmd.Context(), file, opts, paths)
		case opts.Skip != nil:
			err = errors.New("--skip is for a step of a file; name the file")
		}
		if err != nil {
			return err
		}
		outcome := "A real run would also create what is missing of the stores' tables and the catalog."
		if !opts.DryRun {
			outcome, err = "The stores' tables and the catalog are in place.", migration.SetUp(cmd.Context(), file)
		}
		if err == nil && !c.json {
			c.printf("%s\n", outcome)
		}
		return err
	}
	return cmd
}

func (c *cli) applyScripts(ctx context.Context, file *config.File, opts migration.Options, paths []string) error {
	var scripts []migration.Script
	for _, path := range paths {
		text, err := readScript(path)
		if err != nil {
			return err
		}
		scripts = append(scripts, migration.Script{Name: filepath.Base(path), SQL: text})
	}
	steps := 0
	opts.Progress = func(step migration.Step) {
		steps++
		_ = emit(c, step, func() { c.showStep(step) }) // a Step can be written as JSON
		_ = c.stdout.Flush()                           // the next may take hours; run reports a failure
	}
	err := migration.Apply(ctx, file, opts, scripts...)
	if err == nil && steps == 0 && !c.json {
		c.printf("Every statement was applied before.\n")
	}
	return err
}

func readScript(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), scriptBytes))
	return string(text), err
}

func (c *cli) showStep(step migration.Step) {
	line := fmt.Sprintf("%d/%d  %s:%d  %s  %s", step.Number, step.Total, step.Script, step.Line, step.Shard, step.State)
	if step.State == migration.StatePending || step.State == migration.StateRunning {
		line += "  " + strings.ReplaceAll(step.SQL, "\n", " ")
	}
	c.printf("%s\n", escape(line))
}
