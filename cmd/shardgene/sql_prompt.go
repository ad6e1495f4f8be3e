package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/peterh/liner"
)

// withSecret finds a statement that is kept out of the history.
var withSecret = regexp.MustCompile(`(?i)identified|password`)

// prompt reads statements from the terminal, until Ctrl-D or exit.
func (r *sqlRun) prompt(ctx context.Context) error {
	// Ctrl-C stops one statement, and not the console.
	ctx = context.WithoutCancel(ctx)
	signal.Reset(syscall.SIGTERM)
	terminal := liner.NewLiner()
	defer terminal.Close()
	terminal.SetCtrlCAborts(true)
	terminal.SetMultiLineMode(true)
	defer keepHistory(terminal)()
	fmt.Fprintln(r.stderr, "End a statement with a semicolon, and leave with Ctrl-D.")
	for script := r.NewScript(); ; {
		begun, _ := script.Rest()
		label := "sql> "
		if begun != "" {
			label = "  -> "
		} else if r.InTransaction() {
			label = "sql*> "
		}
		line, err := terminal.Prompt(label)
		switch word := strings.ToLower(strings.Trim(line, " ;")); {
		case errors.Is(err, liner.ErrPromptAborted):
			script = r.NewScript()
			continue
		case errors.Is(err, io.EOF), err == nil && begun == "" && (word == "exit" || word == "quit" || word == `\q`):
			return nil
		case err != nil:
			return err
		}
		for err = script.Add(line + "\n"); err == nil; {
			var statement string
			if statement, _, err = script.Next(ctx); statement == "" {
				break
			}
			if !withSecret.MatchString(statement) && !strings.Contains(statement, "--") {
				terminal.AppendHistory(strings.ReplaceAll(statement, "\n", " ") + ";")
			}
			running, stop := signal.NotifyContext(ctx, os.Interrupt)
			err = r.statement(running, statement)
			stop()
		}
		if err != nil {
			r.complain(err.Error())
			script = r.NewScript()
		}
	}
}

// keepHistory reads the statements of earlier runs, and returns the function that saves them. Without a file, the console still works.
func keepHistory(terminal *liner.State) (save func()) {
	home, err := os.UserHomeDir()
	if err != nil {
		return func() {}
	}
	path := filepath.Join(home, ".shardgene_history")
	if file, err := os.Open(path); err == nil {
		_, _ = terminal.ReadHistory(file)
		_ = file.Close()
	}
	return func() {
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
			_, _ = terminal.WriteHistory(file)
			_ = file.Close()
		}
	}
}
