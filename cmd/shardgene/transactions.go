package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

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
	addSubcommand(cmd, "list", "Show those in doubt, and what became of each; change nothing",
		"  shardgene transactions list --json", cobra.NoArgs, c.runTransactions)
	addSubcommand(cmd, "finish", "Commit or roll back each as was decided",
		"  shardgene transactions finish", cobra.NoArgs, c.runTransactions)
	addSubcommand(cmd, "outcome ID", "Tell whether the transaction that an error names has committed",
		"  shardgene transactions outcome sg1-1a2f0c9e5d0-…", cobra.ExactArgs(1), c.runTransactions)
	addSubcommand(cmd, "off", "Finish those in doubt, and switch atomic commit off in the catalogs",
		"  shardgene transactions off", cobra.NoArgs, c.switchAtomicCommitOff)
	return cmd
}

// runTransactions runs the subcommands that show transactions.
func (c *cli) runTransactions(cmd *cobra.Command, args []string) error {
	_, databases, err := openOnConfig(c, recovery.Open)
	if err != nil {
		return err
	}
	var found []recovery.Transaction
	switch ctx := cmd.Context(); cmd.Name() {
	case "list":
		found, err = databases.InDoubt(ctx)
	case "finish":
		found, err = databases.Finish(ctx)
		err = errors.Join(err, requireKnown(found...))
	case "outcome":
		var one recovery.Transaction
		if one, err = databases.Outcome(ctx, strings.TrimSpace(args[0])); err == nil {
			found, err = append(found, one), requireKnown(one)
		}
	}
	if len(found) == 0 && err == nil {
		c.remark("No transaction is in doubt.")
	}
	return errors.Join(emitAll(c, found, c.showTransaction), err)
}

func (c *cli) switchAtomicCommitOff(cmd *cobra.Command, _ []string) error {
	file, databases, err := openOnConfig(c, recovery.Open)
	switch {
	case err != nil:
		return err
	case file.AtomicCommit:
		return errors.New("the config has atomic_commit, so the next instance would switch it on again; deploy without it first")
	}
	if err = databases.SwitchOff(cmd.Context()); err == nil {
		c.remark("Atomic commit is off.")
	}
	return err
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
