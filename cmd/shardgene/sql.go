package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/cmd/shardgene/internal/export"
	"github.com/shardgene/shardgene/cmd/shardgene/internal/input"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/console"
)

// sqlRun is one run of shardgene sql.
type sqlRun struct {
	*cli
	*console.Console
	out export.Writer
}

func (c *cli) sqlCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sql",
		Short: "Run SQL on all shards, as on one database",
		Long: `Run SQL on all shards: from -e, from a script on standard input, or typed at a prompt.

It changes nothing without --write. EXPLAIN before a statement shows its route, and Ctrl-C stops one on the servers.`,
		Example: `  shardgene sql
  shardgene sql -e "SELECT status, COUNT(*) FROM orders GROUP BY status"
  shardgene sql -o june.xlsx -e "SELECT * FROM orders WHERE created_at >= '2026-06-01' AND created_at < '2026-07-01'"
  shardgene sql --write < backfill.sql`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	given := flags.StringArrayP("execute", "e", nil, "the `SQL` to run, in the place of standard input")
	format := flags.String("format", "", "table, csv, json or xlsx (default by the name of --output, or else table)")
	output := flags.StringP("output", "o", "", "the `file` to write the rows to, in the place of standard output")
	write := flags.Bool("write", false, "allow statements that change or lock rows")
	encoding := flags.String("encoding", "", "the script's `encoding`, such as gbk (default UTF-8 or UTF-16)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		keepHeapSmall()
		run, ctx := sqlRun{cli: c}, cmd.Context()
		opts := input.Options{}
		if opts.Encoding, err = encodingNamed(*encoding); err != nil {
			return err
		}
		finish, err := run.openOutput(*format, *output)
		if err != nil {
			return err
		}
		defer func() { err = finish(err) }()
		_, run.Console, err = openOnConfig(c, func(file *config.File) (*console.Console, error) {
			return console.Open(ctx, file, console.Options{Write: *write, Logger: c.logger()})
		})
		switch {
		case err != nil:
			return err
		case flags.Changed("execute"):
			err = run.script(ctx, strings.NewReader(strings.Join(*given, "\n;")))
		case isTerminal(c.stdin):
			err = run.prompt(ctx)
		default:
			var text io.Reader
			if text, err = input.Text(untilDone(ctx, c.stdin), opts); err == nil {
				err = run.script(ctx, text)
			}
		}
		if run.InTransaction() && *write {
			return errors.Join(err, errors.New("the open transaction is rolled back; to keep one, end it with COMMIT"))
		}
		return err
	}
	return cmd
}

// untilDone returns a reader that stops waiting when ctx ends.
func untilDone(ctx context.Context, from io.Reader) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(errors.New("the script was stopped")) })
	go func() {
		_, err := io.Copy(writer, from)
		writer.CloseWithError(err)
	}()
	return reader
}

// openOutput returns the function that completes the output after the run. A file gets its name only if all went well.
func (r *sqlRun) openOutput(format, path string) (finish func(error) error, _ error) {
	if format == "" && r.json {
		format = "json"
	}
	format = strings.ToLower(cmp.Or(format, map[string]string{".csv": "csv", ".json": "json", ".jsonl": "json",
		".xlsx": "xlsx"}[strings.ToLower(filepath.Ext(path))]))
	toTerminal := r.showsResults && path == ""
	switch format {
	case "", "table", "csv", "json":
	case "xlsx":
		if toTerminal {
			return nil, errors.New("a workbook cannot be shown in a terminal; name its file with --output")
		}
	default:
		return nil, fmt.Errorf("--format is %q; use table, csv, json or xlsx", format)
	}
	var file *export.File
	if path != "" {
		var err error
		if file, err = export.Create(path); err != nil {
			return nil, fmt.Errorf("--output: %w", err)
		}
		r.stdout = bufio.NewWriter(file)
	}
	switch r.json = format == "json"; {
	case r.json:
		r.out = export.JSON(func(object json.RawMessage) error { return emit(r.cli, object, nil) })
	case format == "xlsx":
		r.out = export.Workbook(r.stdout)
	case format == "csv" && toTerminal:
		r.out = export.CSV(r.stdout, escape)
	case format == "csv":
		r.out = export.CSV(r.stdout, nil)
	default:
		r.out = export.Table(r.stdout, escape)
	}
	return func(err error) error {
		if err == nil {
			err = r.out.Close()
		}
		if file == nil {
			return err
		}
		return file.Finish(cmp.Or(err, r.stdout.Flush()))
	}, nil
}

// script stops at its first error.
func (r *sqlRun) script(ctx context.Context, text io.Reader) error {
	script, lines := r.NewScript(), bufio.NewScanner(text)
	lines.Buffer(nil, console.LongestStatement)
	endsInReturn := false
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, line, err := input.Lines(data, atEOF)
		endsInReturn = advance > 0 && data[advance-1] == '\r'
		return advance, line, err
	})
	for lines.Scan() {
		if err := script.Add(lines.Text() + "\n"); err != nil {
			return err
		}
		for {
			statement, line, err := script.Next(ctx)
			if err == nil && statement == "" {
				break
			}
			if err == nil {
				err = r.statement(ctx, statement)
			}
			if err != nil {
				return fmt.Errorf("line %d: %w", line, err)
			}
		}
		if endsInReturn {
			script.KeepReturn()
		}
	}
	last, line := script.Rest()
	err := lines.Err()
	if err == nil && last != "" {
		err = r.statement(ctx, last)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	return nil
}

// statement runs one, writes its rows, and says on standard error where it went.
func (r *sqlRun) statement(ctx context.Context, statement string) error {
	if !utf8.ValidString(statement) || strings.ContainsRune(statement, 0) {
		return errors.New("the statement is not UTF-8 text; save it as that, or name its encoding, as in --encoding gbk")
	}
	began := time.Now()
	result, err := r.Run(ctx, statement)
	var summary string
	if err == nil {
		summary, err = r.write(result)
		result.Close()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return errors.New("the statement was stopped")
	case errors.Is(err, console.ErrReadOnly):
		return fmt.Errorf("%w, or start with --write", err)
	case err != nil:
		return err
	case len(result.Shards) > 8:
		summary += fmt.Sprintf(", on %d shards", len(result.Shards))
	case len(result.Shards) > 0:
		summary += ", on " + strings.Join(result.Shards, ", ")
	}
	if err := r.stdout.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(r.stderr, "%s (%.2f s)\n", escape(summary), time.Since(began).Seconds())
	return nil
}

func (r *sqlRun) write(result *console.Result) (summary string, err error) {
	rowsOf := func(n int64) string {
		if n == 1 {
			return "1 row"
		}
		return fmt.Sprint(n, " rows")
	}
	switch {
	case result.Columns == nil && result.Shards == nil:
		return "done", nil
	case result.Columns == nil && len(result.IDs) == 1:
		return fmt.Sprintf("%s changed, number %v", rowsOf(result.Changed), result.IDs[0]), nil
	case result.Columns == nil:
		return rowsOf(result.Changed) + " changed", nil
	}
	var count int64
	for more := true; more && err == nil; {
		err = r.out.Begin(result.Columns)
		for err == nil {
			var row []console.Value
			if row, err = result.Next(); row == nil {
				break
			}
			count, err = count+1, r.out.Row(row)
		}
		if err = cmp.Or(err, r.out.End()); err == nil {
			more, err = result.NextSet()
		}
	}
	return rowsOf(count), err
}
