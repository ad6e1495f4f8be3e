package config

import (
	"fmt"
	"io"
	"path/filepath"
	"time"
	"unique"
)

// Gateway is the settings of shardgene gateway. An application ignores them.
type Gateway struct {
	// Users has each user's password.
	Users map[string]Secret `yaml:"users"`
	// TLSCert and TLSKey are PEM files. A relative path is relative to the config file's folder.
	TLSCert string `yaml:"tls_cert"`
	TLSKey  string `yaml:"tls_key"`
	// MaxConnections limits the clients, to 256 by default. MaxStatements limits the statements that run at once, to 16.
	MaxConnections int `yaml:"max_connections"`
	MaxStatements  int `yaml:"max_statements"`
	// StatementTimeout limits a statement up to its last row, to 10 minutes by default.
	StatementTimeout time.Duration `yaml:"statement_timeout"`
}

// Secret is text that prints as "(hidden)". Its variables are filled in only when it is revealed, so that a program which does not
// use it need not have them.
type Secret struct{ text unique.Handle[string] }

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(hidden)") }

// Reveal returns the text, with each ${NAME} replaced by that environment variable.
func (s Secret) Reveal() (string, error) {
	if s == (Secret{}) {
		return "", nil
	}
	text, problem := expand(s.text.Value())
	if problem != "" {
		return "", fmt.Errorf("%w: %s", ErrInvalidConfig, problem)
	}
	return text, nil
}

func (g *Gateway) check(d *decoder, dir string) error {
	if (g.TLSCert == "") != (g.TLSKey == "") {
		return d.errorAt("gateway", "has only one of tls_cert and tls_key; give both")
	}
	for _, path := range []*string{&g.TLSCert, &g.TLSKey} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
	return nil
}
