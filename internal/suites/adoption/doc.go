// Package adoption has only a test, which takes a running shop through every step of docs/operate/adopting.md.
package adoption
