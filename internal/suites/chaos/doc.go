// Package chaos holds a test that runs generators as real processes on real
// stores, kills and pauses them all, and checks every number that they issue.
package chaos
