// Package architecture has only tests, which compare docs/contribute/architecture.md with the code.
package architecture
