package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/migration"
)

func (c *cli) migrateCommand() *cobra.Command {
	var opts migration.Options
	var abandoned string
	cmd := &cobra.Command{
		Use:   "migrate [FOLDER | FILE...]",
		Short: "Create the stores' tables and the catalog, and apply migrations to every shard",
		Long: "Create the stores' tables and the catalog, and leave your own tables alone.\n\n" +
			"Given a folder or files of SQL, first apply those in the order of their versions: a statement on a sharded table to\n" +
			"every shard, under its suffix, and any other at home. The folder may be one of goose, golang-migrate, dbmate, Flyway\n" +
			"or Prisma. What was applied is recorded, so run it again after a failure, or with every deploy.",
		Example: "  shardgene migrate\n  shardgene migrate --dry-run migrations\n  shardgene migrate migrations\n" +
			"  shardgene migrate --abandon migrations/007_unique_ref.sql",
	}
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "show each shard's statements, and write nothing")
	cmd.Flags().StringArrayVar(&opts.Skip, "skip", nil, "record `FILE[:LINE[:SHARD]]` without running it, since it was done by other means")
	cmd.Flags().StringArrayVar(&opts.Redo, "redo", nil, "when a run has stopped to ask, run `FILE[:LINE[:SHARD]]`")
	cmd.Flags().StringVar(&abandoned, "abandon", "", "give up the statement of `FILE` that has reached only some shards")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		file, err := c.config()
		switch {
		case err != nil:
			return err
		case abandoned != "" && len(paths) > 0:
			return errors.New("--abandon takes one file, and applies none; leave out the others")
		case abandoned != "":
			return c.abandon(cmd.Context(), file, opts, abandoned)
		case len(paths) > 0:
			err = c.applyScripts(cmd.Context(), file, opts, paths)
		case opts.Skip != nil || opts.Redo != nil:
			err = errors.New("--skip and --redo are for a step of a file; name the file")
		}
		if err != nil {
			return err
		}
		outcome := "A real run would also create what is missing of the stores' tables and the catalog."
		if !opts.DryRun {
			outcome, err = "The stores' tables and the catalog are in place.", migration.SetUp(cmd.Context(), file)
		}
		if err == nil {
			c.remark(outcome)
		}
		return err
	}
	return cmd
}

func (c *cli) applyScripts(ctx context.Context, file *config.File, opts migration.Options, paths []string) (err error) {
	steps := 0
	opts.Progress = func(step migration.Step) {
		if c.showStep(step); step.State != migration.StateLeftOut {
			steps++
		}
	}
	if info, statErr := os.Stat(paths[0]); statErr == nil && info.IsDir() && len(paths) == 1 {
		err = migration.ApplyFolder(ctx, file, opts, os.DirFS(paths[0]))
	} else {
		scripts := make([]migration.Script, len(paths))
		for i, path := range paths {
			if scripts[i], err = readScript(path); err != nil {
				return err
			}
		}
		err = migration.Apply(ctx, file, opts, scripts...)
	}
	if err == nil && steps == 0 {
		c.remark("Every statement was applied before.")
	}
	return err
}

func (c *cli) abandon(ctx context.Context, file *config.File, opts migration.Options, path string) error {
	script, err := readScript(path)
	if err != nil {
		return err
	}
	var keeping []string
	opts.Progress = func(step migration.Step) {
		if c.showStep(step); step.State == migration.StateKept {
			keeping = append(keeping, step.Shard)
		}
	}
	switch err := migration.Abandon(ctx, file, opts, script); {
	case err != nil || c.json || opts.DryRun:
		return err
	case keeping != nil:
		c.printf("The change stays on %s. Replace the statement in its file by one that undoes it, "+
			"and migrate again. That runs only there, or asks where to run.\n", escape(strings.Join(keeping, ", ")))
	default:
		c.printf("No shard has the change now. Correct the statement in its file, or remove it.\n")
	}
	return nil
}

func readScript(path string) (migration.Script, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return migration.Script{}, err
	}
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return migration.Script{}, cmp.Or(err, fmt.Errorf("%s is a folder; name one folder, or only files", path))
	}
	script, err := migration.ReadScript(os.DirFS(filepath.Dir(path)), filepath.Base(path))
	script.Name = migration.NameOf(filepath.ToSlash(path))
	return script, err
}

func (c *cli) showStep(step migration.Step) {
	line := fmt.Sprintf("%d/%d  %s:%d  %s  %s", step.Number, step.Total, step.Script, step.Line, step.Shard, step.State)
	switch {
	case step.Line == 0:
		line = fmt.Sprintf("%s  %s", step.Script, step.State)
	case step.State == migration.StatePending || step.State == migration.StateRunning || step.State == migration.StateUndone:
		line += "  " + strings.ReplaceAll(step.SQL, "\n", " ")
	}
	_ = emit(c, step, func() { c.printf("%s\n", escape(line)) }) // marshalling a Step cannot fail
	_ = c.stdout.Flush()                                         // the next step may take hours; run reports a failure
}
