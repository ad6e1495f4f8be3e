// Package atomicity holds the test that kills and freezes real processes and servers in the middle of atomic commits.
package atomicity
