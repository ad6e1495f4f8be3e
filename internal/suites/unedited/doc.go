// Package unedited takes a shop from one database to four without a change to its models or handlers, beside a twin that stays.
package unedited
