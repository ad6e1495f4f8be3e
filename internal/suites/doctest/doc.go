// Package doctest holds the tests that keep the README and the manual true.
package doctest
