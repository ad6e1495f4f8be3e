package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/shard/backup"
	"github.com/shardgene/shardgene/shard/config"
)

// backupCommands holds the flags of the subcommands of backup.
type backupCommands struct {
	*cli
	run      backup.Options
	snapshot string
	restore  backup.RestoreOptions
	accept   backup.AcceptOptions
	// from and to are those of replay.
	from, to string

	bar *progressbar.ProgressBar
}

func (c *cli) backupCommand() *cobra.Command {
	b := &backupCommands{cli: c}
	cmd := &cobra.Command{
		Use:     "backup",
		Short:   "Back all databases up as of one moment, restore them, and accept a loss",
		Example: "  shardgene backup run backups/monday\n  shardgene backup restore backups/monday",
		Args:    cobra.NoArgs,
		RunE:    showHelp,
	}
	add := func(use, short, example string, args int, do func(context.Context, *config.File, []string) error) *cobra.Command {
		return addSubcommand(cmd, use, short, example, cobra.ExactArgs(args), func(cmd *cobra.Command, args []string) error {
			file, err := c.config()
			if err != nil {
				return err
			}
			defer b.endBar()
			return do(cmd.Context(), file, args)
		})
	}
	run := add("run DIR", "Copy all databases as of one moment into a new folder, while orders keep flowing",
		"  shardgene backup run backups/monday\n  shardgene backup run backups/monday --snapshot ./start-snapshots.sh", 1, b.runBackup)
	run.Flags().StringVar(&b.snapshot, "snapshot", "", "hold the moment while this shell `command` takes snapshots, and dump nothing")
	run.Flags().DurationVar(&b.run.MaxPause, "max-pause", 0, "how long commits may wait (default 900ms, or 3s with --snapshot)")
	restore := add("restore DIR", "Check a backup, and load it into empty databases",
		"  shardgene backup restore backups/monday\n  shardgene backup restore backups/monday --only db1 --overwrite", 1, b.runRestore)
	restore.Flags().StringSliceVar(&b.restore.Only, "only", nil, "restore just the databases of these `shards`, or home")
	restore.Flags().BoolVar(&b.restore.Overwrite, "overwrite", false, "first delete all that is in the databases")
	replay := add("replay DIR NAME LOG...", "Bring a database that was just restored up to a point, or to the end of its binary logs",
		"  shardgene backup replay backups/monday db1 old-logs/binlog.* --to points.jsonl", 3, b.runReplay)
	replay.Args = cobra.MinimumNArgs(3)
	replay.Flags().StringVar(&b.to, "to", "", "stop at the last point in this `file`")
	replay.Flags().StringVar(&b.from, "from", "", "for a snapshot, where its own binary log ends, as `FILE:POSITION`")
	add("point", "Print the binary logs' positions at one moment, to recover to later",
		"  shardgene backup point --json >> points.jsonl", 0, b.runPoint)
	accept := add("accept NAME", "Say what a restored shard or home has lost, repair the cluster, and let it serve",
		"  shardgene backup accept db1 --dry-run\n  shardgene backup accept db1\n  shardgene backup accept store", 1, b.runAccept)
	accept.Flags().BoolVar(&b.accept.DryRun, "dry-run", false, "only say what was lost")
	return cmd
}

func (b *backupCommands) show(p backup.Progress) {
	if b.bar == nil {
		b.bar = b.progress("bytes", max(p.Total, 1), true)
	}
	_ = b.bar.Set64(min(p.Done, p.Total-1)) // a dump may be larger than its estimate
}

func (b *backupCommands) endBar() {
	if b.bar != nil {
		_ = b.bar.Clear()
		b.bar = nil
	}
}

func showTime(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

func (b *backupCommands) runBackup(ctx context.Context, file *config.File, args []string) error {
	if b.run.Progress = b.show; b.snapshot != "" {
		b.run.Snapshot = func(ctx context.Context) error {
			command := exec.CommandContext(ctx, "sh", "-c", b.snapshot)
			command.Stdout, command.Stderr = b.stderr, b.stderr
			command.WaitDelay = 50 * time.Millisecond // what it leaves running must not prolong the pause
			if err := command.Run(); !errors.Is(err, exec.ErrWaitDelay) {
				return err
			}
			return nil
		}
	}
	manifest, err := backup.Run(ctx, file, args[0], b.run)
	if b.endBar(); err != nil {
		return err
	}
	return emit(b.cli, manifest, func() {
		b.printf("Backed up %d databases as of %s. Commits were paused for %d ms.\n",
			len(manifest.Databases), showTime(manifest.Time), manifest.PausedMilli)
		if manifest.NoReplay != "" {
			b.printf("It cannot be brought up to a later point, since %s.\n", escape(manifest.NoReplay))
		}
		for _, db := range manifest.Databases {
			if len(db.Rounded) > 0 {
				b.printf("%s\n", escape(fmt.Sprintf("mysqldump keeps only six digits of the FLOAT columns %s on %s; make them DOUBLE.",
					strings.Join(db.Rounded, ", "), db.Names[0])))
			}
		}
	})
}

func (b *backupCommands) runRestore(ctx context.Context, file *config.File, args []string) error {
	b.restore.Progress = b.show
	manifest, err := backup.Restore(ctx, file, args[0], b.restore)
	if b.endBar(); err != nil {
		return err
	}
	return emit(b.cli, manifest, func() {
		var names []string
		for _, db := range manifest.Databases {
			names = append(names, db.Names...)
		}
		b.printf("Restored %s as of %s.\n", escape(strings.Join(names, ", ")), showTime(manifest.Time))
		for _, db := range manifest.Databases {
			if len(b.restore.Only) > 0 && !strings.HasPrefix(db.Names[0], backup.Store+" ") {
				b.printf("It is refused until you run: shardgene backup accept %s\n", escape(db.Names[0]))
			}
		}
	})
}

func (b *backupCommands) runReplay(ctx context.Context, file *config.File, args []string) error {
	opts := backup.ReplayOptions{Logs: args[2:], Progress: b.show}
	if b.to != "" {
		point, err := backup.ReadPoint(b.to)
		if err != nil {
			return err
		}
		opts.To = &point
	}
	if b.from != "" {
		name, position, _ := strings.Cut(b.from, ":")
		offset, err := strconv.ParseInt(position, 10, 64)
		if err != nil || offset < 0 {
			return fmt.Errorf("--from is %.80q; write it as binlog.000042:4711", b.from)
		}
		opts.From = &backup.Position{File: name, Offset: offset}
	}
	err := backup.Replay(ctx, file, args[0], args[1], opts)
	if b.endBar(); err == nil && opts.To != nil {
		b.remark(escape(args[1]) + " is now as of " + showTime(opts.To.Time) + ".")
	} else if err == nil {
		b.remark(escape(args[1]) + " now has all that is in those logs.")
	}
	return err
}

func (b *backupCommands) runPoint(ctx context.Context, file *config.File, _ []string) error {
	point, err := backup.TakePoint(ctx, file)
	if err != nil {
		return err
	}
	return emit(b.cli, point, func() {
		b.printf("At %s:\n", showTime(point.Time))
		rows := [][]string{{"of", "database", "server", "file", "position", "GTIDs"}}
		for _, p := range point.Positions {
			rows = append(rows, []string{p.Database, p.Schema, p.Server, p.File, fmt.Sprint(p.Offset), p.GTIDs})
		}
		b.table("  ", rows...)
	})
}

func (b *backupCommands) runAccept(ctx context.Context, file *config.File, args []string) error {
	if !b.json {
		b.accept.Lost = b.showLoss
	}
	b.accept.Step = func(step string) {
		_ = b.stdout.Flush() // keeps the two streams in order; run reports a failure
		fmt.Fprintln(b.stderr, escape(args[0]+": "+step))
	}
	report, err := backup.Accept(ctx, file, args[0], b.accept)
	if err != nil && len(report.Indexes) == 0 {
		return err
	}
	return cmp.Or(emit(b.cli, report, func() { b.showRepairs(report) }), err)
}

func (b *backupCommands) showLoss(loss backup.Loss) {
	name := escape(loss.Database)
	switch {
	case loss.To.IsZero():
		b.printf("No other database knows of anything that %s has lost.\n", name)
	case loss.From.IsZero():
		b.printf("%s has lost all that it stored up to about %s.\n", name, showTime(loss.To))
	default:
		b.printf("%s has lost what it stored from about %s to about %s.\n", name, showTime(loss.From), showTime(loss.To))
	}
	if !loss.Accepted.IsZero() {
		b.printf("That was accepted at %s.\n", showTime(loss.Accepted))
	}
	if len(loss.Torn) > 0 {
		b.printf("These %d atomic transactions have lost their part there:\n", len(loss.Torn))
		rows := [][]string{{"transaction", "time", "torn", "kept in"}}
		for _, t := range loss.Torn {
			torn := "perhaps"
			if t.Certain {
				torn = "yes"
			}
			rows = append(rows, []string{t.ID, showTime(t.Time), torn, strings.Join(t.Kept, ", ")})
		}
		b.table("  ", rows...)
	}
	if loss.Unlisted {
		b.printf("Further atomic transactions of that time may be torn, of which no other database has a record.\n")
	}
	if !loss.Migration.IsZero() {
		b.printf("A migration ran at %s, and %s has lost its part of that.\n", showTime(loss.Migration), name)
	}
}

func (b *backupCommands) showRepairs(report backup.Report) {
	for _, genes := range report.Genes {
		b.printf("Each of the genes %v %s. Its owner is %s.\n", genes.Genes, genes.Outcome, escape(genes.Owner))
	}
	for _, index := range report.Indexes {
		b.printf("The look-up index of %s lacked %d entries.\n", escape(index.Name), index.Added)
		for _, d := range index.Duplicates {
			b.printf("  %s\n", escape(fmt.Sprintf("%s is on both %s and %s", d.Value, d.Shards[0], d.Shards[1])))
		}
	}
	if !b.accept.DryRun {
		b.printf("%s serves. Run shardgene doctor for what is left to tidy.\n", escape(report.Database))
	}
	for _, name := range report.StillRefused {
		b.printf("%s has gone back too; run shardgene backup accept %[1]s.\n", escape(name))
	}
}
