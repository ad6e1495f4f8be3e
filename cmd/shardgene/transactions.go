package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/recovery"
)

func (c *cli) transactionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "transactions",
		Short:   "Show and finish the atomic transactions whose commit was interrupted",
		Long:    "Show and finish the atomic transactions whose commit was interrupted. Running instances finish them by themselves.",
		Example: "  shardgene transactions list\n  shardgene transactions finish",
		Args:    cobra.NoArgs,
		RunE:    showHelp,
	}
	type step func(context.Context, *recovery.Databases, []string) ([]recovery.Transaction, error)
	add := func(use, short, example string, args cobra.PositionalArgs, do step) {
		cmd.AddCommand(&cobra.Command{Use: use, Short: short, Example: example, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
			_, databases, err := c.openRecovery()
			if err != nil {
				return err
			}
			found, err := do(cmd.Context(), databases, args)
			if len(found) == 0 && err == nil {
				c.remark("No transaction is in doubt.")
			}
			return errors.Join(emitAll(c, found, c.showTransaction), err)
		}})
	}
	add("list", "Show those in doubt, and what became of each; change nothing", "  shardgene transactions list --json", cobra.NoArgs,
		func(ctx context.Context, d *recovery.Databases, _ []string) ([]recovery.Transaction, error) {
			return d.InDoubt(ctx)
		})
	add("finish", "Commit or roll back each as was decided", "  shardgene transactions finish", cobra.NoArgs,
		func(ctx context.Context, d *recovery.Databases, _ []string) ([]recovery.Transaction, error) {
			found, err := d.Finish(ctx)
			return found, errors.Join(err, requireKnown(found...))
		})
	add("outcome ID", "Tell whether the transaction that an error names has committed",
		"  shardgene transactions outcome sg1-1a2f0c9e5d0-…", cobra.ExactArgs(1),
		func(ctx context.Context, d *recovery.Databases, args []string) ([]recovery.Transaction, error) {
			one, err := d.Outcome(ctx, strings.TrimSpace(args[0]))
			if err != nil {
				return nil, err
			}
			return []recovery.Transaction{one}, requireKnown(one)
		})
	cmd.AddCommand(&cobra.Command{
		Use: "off", Short: "Finish those in doubt, and switch atomic commit off in the catalogs",
		Example: "  shardgene transactions off", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.switchAtomicCommitOff(cmd.Context()) },
	})
	return cmd
}

func (c *cli) switchAtomicCommitOff(ctx context.Context) error {
	file, databases, err := c.openRecovery()
	switch {
	case err != nil:
		return err
	case file.AtomicCommit:
		return errors.New("the config has atomic_commit, so the next instance would switch it on again; deploy without it first")
	}
	if err = databases.SwitchOff(ctx); err == nil {
		c.remark("Atomic commit is off.")
	}
	return err
}

func (c *cli) openRecovery() (*config.File, *recovery.Databases, error) {
	file, err := c.config()
	if err != nil {
		return nil, nil, err
	}
	databases, err := recovery.Open(file)
	if err == nil {
		c.closers = append(c.closers, databases.Close)
	}
	return file, databases, err
}

func requireKnown(all ...recovery.Transaction) error {
	if slices.ContainsFunc(all, func(t recovery.Transaction) bool { return t.Outcome == recovery.Unknown }) {
		return errors.New("an outcome is not known, and is never guessed; remove the cause, and run this again")
	}
	return nil
}

func (c *cli) showTransaction(t recovery.Transaction) {
	c.printf("%s  began %s  %s", t.ID, t.Began.Format(time.DateTime), t.Outcome)
	if t.Prepared != nil {
		c.printf("  prepared on %s", escape(strings.Join(t.Prepared, ", ")))
	}
	if t.Problem != "" {
		c.printf(": %s", escape(t.Problem))
	}
	c.printf("\n")
}
