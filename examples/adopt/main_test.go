package main

func Example() {
	main()
	// Output:
	// main.go:62 3× shard: write to a second database
	// main.go:65 1× shard: write to a second database
	// main.go:66 1× shard: no shard key
	// old order 2 of user 2 has 1 refund, with the id 18
	// a new order of user 3 has the id 19, and a number of 19 digits and gene 3
}
