package main

func Example() {
	main()
	// Output:
	// clock off by 0s: clock mode, gene 5, dated right: true
	// clock off by -8h0m0s: segment mode, gene 5, dated right: true
	// clock off by 0s: clock mode, gene 5, dated right: true
}
