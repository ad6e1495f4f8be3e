package config

import (
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Format is an orderno.Format in YAML.
type Format struct {
	Prefix     string `yaml:"prefix"`
	Dated      bool   `yaml:"dated"`
	Zone       string `yaml:"zone"`
	CheckDigit bool   `yaml:"check_digit"`
}

// ParseNumber reads a number in decimal, or in one of the file's formats and in any letter case.
func (f *File) ParseNumber(text string) (orderno.ID, error) {
	all := table.Formats{Layout: orderno.Layout(f.Layout)}
	for _, t := range f.Tables {
		all.Add(t.formats())
	}
	return all.Parse(text)
}

func (t Table) formats() map[string]orderno.Format {
	if len(t.Formats) == 0 {
		return nil
	}
	byColumn := map[string]orderno.Format{}
	for column, format := range t.Formats {
		byColumn[column] = orderno.Format(format)
	}
	return byColumn
}
