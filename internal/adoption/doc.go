// Package adoption has only a test, which takes a running shop through every step of docs/adopting.md.
package adoption
