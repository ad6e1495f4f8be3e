package doctor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
)

func ExampleRun() {
	file, err := config.Load("testdata/shardgene.yaml") // whose databases do not exist
	if err != nil {
		log.Fatal(err)
	}
	for _, finding := range doctor.Run(context.Background(), file, doctor.Options{}) {
		if finding.Level == doctor.LevelFailure {
			fmt.Printf("%s: %s\n", finding.Subject, finding.Remedy)
		}
	}
	// Output:
	// home: start the database, or correct its DSN
	// db0: start the database, or correct its DSN
}
